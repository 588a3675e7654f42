"""The operators of `ai.onnx.ml`: trees in both spellings, linear models, SVMs and encoders."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from case import Array, Case, Stored, assemble, between, f32, floats, generator, i64, integers, node
from onnx import helper, numpy_helper

ML = "ai.onnx.ml::"
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
# Features and thresholds both come from these, so that they are often equal or neighbours.
EDGES = [-np.inf, -2, -1e-45, -0.0, 0.0, 1e-45, 0.1, 1, 1 + 2**-23, 1 + 2**-40, 2, 3, np.inf]


def pick(among: list[Any]) -> Any:
    return among[between(0, len(among) - 1)]


def rows(count: int, features: int = 5, dtype: Any = np.float32) -> Array:
    if np.issubdtype(dtype, np.integer):
        return integers(-3, 5, count, features, dtype=dtype)
    return generator.choice([*EDGES, np.nan], (count, features)).astype(dtype)


def ml(operator: str, *operands: Any, version: int = 3, **attributes: Any) -> Case:
    outputs = "label,scores" if operator.endswith("Classifier") else "y"
    case = node(ML + operator, *operands, outputs=outputs, **attributes)
    next(it for it in case.model.opset_import if it.domain == "ai.onnx.ml").version = version
    return case


def numbered(
    prefix: str, count: int, depth: int, leaf: Any, modes: list[str] = MODES, features: int = 5
) -> dict[str, Any]:
    """Uneven trees, numbered as one list. `leaf` gives a tree's targets with their weights."""
    nodes: list[list[Any]] = []
    leaves: list[tuple[int, int, int, float]] = []

    def grow(tree: int, left: int) -> int:
        number = len(nodes)
        nodes.append(own := [tree, number, 0, "LEAF", 0.0, 0, 0, 0])
        if left == 0 or generator.random() < 0.15:
            leaves.extend((tree, number, target, weight) for target, weight in leaf(tree))
        else:
            own[2:6] = between(0, features - 1), pick(modes), float(pick(EDGES)), between(0, 1)
            own[6:] = grow(tree, left - 1), grow(tree, left - 1)
        return number

    for tree in range(count):
        grow(tree, depth)
    names = "treeids nodeids featureids modes values missing_value_tracks_true"
    names += " truenodeids falsenodeids"
    lists = zip([f"nodes_{name}" for name in names.split()], zip(*nodes, strict=True), strict=True)
    ends = [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return {
        name: list(it) for name, it in [*lists, *zip(ends, zip(*leaves, strict=True), strict=True)]
    }


def weights(targets: Any, low: float = -1, high: float = 1) -> Any:
    return lambda tree: [(it, float(generator.uniform(low, high))) for it in targets(tree)]


def as_tensors(attributes: dict[str, Any], dtype: Any) -> dict[str, Any]:
    names = ("nodes_values", "target_weights", "class_weights", "base_values")
    return {
        f"{name}_as_tensor" if name in names else name: (
            numpy_helper.from_array(np.array(value, dtype)) if name in names else value
        )
        for name, value in attributes.items()
    }


def regressors() -> Iterator[Case]:
    one = weights(lambda _: [0])
    # Few trees are walked directly, and many by keys.
    for modes, count in product([*([mode] for mode in MODES), MODES], (1, 11)):
        trees = numbered("target", count, 4, one, modes)
        yield ml("TreeEnsembleRegressor", rows(37), n_targets=1, **trees)
    for dtype, count in product((np.float32, np.float64), (3, 17)):
        trees = as_tensors(numbered("target", count, 5, one) | {"base_values": [0.3]}, dtype)
        yield ml("TreeEnsembleRegressor", rows(29, dtype=dtype), n_targets=1, **trees)
    for how, targets, count in product(("SUM", "AVERAGE", "MIN", "MAX"), (1, 4), (2, 9)):
        some = weights(lambda _, n=targets: [0, *filter(lambda _: between(0, 1), range(1, n - 1))])
        trees = numbered("target", count, 3, some)
        # ONNX Runtime forgets the base of a target that no leaf gives anything.
        trees["base_values"] = [0.7, 0.0, 0.0, 0.0][:targets]
        yield ml(
            "TreeEnsembleRegressor", rows(9), n_targets=targets, aggregate_function=how, **trees
        )
    for transform, targets in product(TRANSFORMS, (1, 3)):
        trees = numbered("target", 3, 3, weights(lambda tree, n=targets: [tree % n], 0.02, 0.3))
        yield ml(
            "TreeEnsembleRegressor", rows(7), n_targets=targets, post_transform=transform, **trees
        )
    yield ml("TreeEnsembleRegressor", rows(3), n_targets=1, **numbered("target", 9, 0, one))


def classifiers() -> Iterator[Case]:
    for only, bases, low, transform in product((0, 1), (0, 1, 2), (-0.2, 0), TRANSFORMS[:4]):
        if (only, bases) != (1, 2):
            trees = numbered("class", 5, 3, weights(lambda _, only=only: [only], low, 0.2))
            trees |= {"base_values": [0.01, 0.03][:bases]} if bases else {}
            trees |= {"classlabels_int64s": [7, -3], "post_transform": transform}
            yield ml("TreeEnsembleClassifier", rows(9), **trees)
    for transform, dtype in zip(TRANSFORMS, "fdilf", strict=True):
        for leaf in (lambda tree: [tree % 3], lambda _: range(3)):
            trees = numbered("class", 9, 4, weights(leaf, 0.01, 0.1))
            trees |= {"classlabels_int64s": [5, 1, 9], "post_transform": transform}
            yield ml(
                "TreeEnsembleClassifier",
                rows(11, dtype=dtype),
                base_values=[0.05, 0.0, 0.02],
                **trees,
            )

    # Ten votes of a tenth tie, and the last bit of their sum decides.
    votes = numbered("class", 10, 3, lambda _: [(0, 0.1 * between(0, 1))])
    plain = ml("TreeEnsembleClassifier", rows(99), classlabels_int64s=[0, 1], **votes)
    yield plain
    names = {"domain": "ai.onnx.ml", "classlabels_strings": ["no", "yes"]}
    named = [
        helper.make_node("TreeEnsembleClassifier", ["x0"], ["name", "p"], **names, **votes),
        helper.make_node("Identity", ["name"], ["label"]),
        helper.make_node("ZipMap", ["p"], ["scores"], **names),
        helper.make_node("Cast", ["label"], ["number"], to=7),
    ]
    yield assemble(named, {**plain.inputs}, ["label", "scores"], 21).giving(*plain.answers())
    yield assemble(named, {**plain.inputs}, ["number"], 21).failing("names of classes")

    # The label follows the scores where both classes have some, which ONNX Runtime's does not.
    trees = numbered("class", 4, 3, weights(lambda _: [0, 1], 0, 1))
    case = ml("TreeEnsembleClassifier", rows(19), classlabels_int64s=[4, 8], **trees)
    scores = case.answers()[1]
    yield case.giving(i64([4, 8])[scores.argmax(1)], scores)


def chain(length: int, mode: str, shared: bool) -> dict[str, Any]:
    """A tree that is one path. Its branches may all pass to one leaf, as those of categories do."""
    ends = [length + 1 + (0 if shared else at) for at in range(length)]
    leaves = list(range(length, ends[-1] + 1))
    zeros = [0] * len(leaves)
    return {
        "n_targets": 1,
        "nodes_treeids": [0] * length + zeros,
        "nodes_nodeids": [*range(length), *leaves],
        "nodes_featureids": [0] * length + zeros,
        "nodes_modes": [mode] * length + ["LEAF"] * len(leaves),
        "nodes_values": [2.0 * at for at in range(length + len(leaves))],
        "nodes_truenodeids": ends + zeros,
        "nodes_falsenodeids": [*range(1, length + 1), *zeros],
        "target_treeids": zeros,
        "target_nodeids": leaves,
        "target_ids": zeros,
        "target_weights": floats(len(leaves)).tolist(),
    }


def odd_trees() -> Iterator[Case]:
    x = np.append(f32(np.arange(-2, 50)), f32([np.nan, 0.5, 1e3]))[:, None]
    yield ml("TreeEnsembleRegressor", 99 * x, **chain(2000, "BRANCH_LEQ", False))
    for shared in (False, True):
        yield ml("TreeEnsembleRegressor", x, **chain(21, "BRANCH_EQ", shared))
    good = chain(2, "BRANCH_LT", False)
    for change, words in [
        ({"nodes_falsenodeids": [1, 0, 0, 0, 0]}, "leads back to itself"),
        ({"nodes_truenodeids": [3, 9, 0, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 2, 3, 3]}, "has node 3 twice"),
        ({"nodes_featureids": [0, 1, 0, 0, 0]}, "tests feature 1, but a row has 1"),
        ({"nodes_modes": ["BRANCH", "BRANCH", "LEAF", "LEAF", "LEAF"]}, "there is no mode"),
        ({"nodes_values": [1.0]}, "`nodes_values` has 1 entries, and needs 5"),
        ({"target_ids": [0, 1, 0]}, "`target_ids` holds 1"),
    ]:
        yield ml("TreeEnsembleRegressor", x, **good | change).failing(words)


def positioned(dtype: Any, count: int, targets: int, **attributes: Any) -> Case:
    """A `TreeEnsemble`, with sets among its tests and leaves that several branches share."""
    nodes: list[list[Any]] = []
    members: list[float] = []

    def grow(left: int) -> tuple[int, int]:
        if left == 0 or (left < 3 and generator.random() < 0.2):
            return between(0, 19), 1
        nodes.append(own := [between(0, 4), pick([*range(7), 6]), pick(EDGES), between(0, 1)])
        if own[1] == 6:
            own[0] = 5
            members.extend([*generator.choice([-2, 0, 1, 3, 40], between(1, 4)), np.nan])
        at = len(nodes) - 1
        own += [*grow(left - 1), *grow(left - 1)]
        return at, 0

    roots = [grow(3)[0] for _ in range(count)]
    names = "featureids modes splits missing_value_tracks_true"
    names += " truenodeids trueleafs falsenodeids falseleafs"
    lists = {f"nodes_{it}": [own[at] for own in nodes] for at, it in enumerate(names.split())}
    lists |= {
        "leaf_weights": generator.uniform(0.01, 0.1, 20).tolist(),
        "membership_values": members,
    }
    types = dict.fromkeys(["nodes_splits", "leaf_weights", "membership_values"], dtype)
    for name, kind in (types | {"nodes_modes": np.uint8}).items():
        attributes[name] = numpy_helper.from_array(np.array(lists.pop(name), kind))
    attributes |= {"tree_roots": roots, "leaf_targetids": [at % targets for at in range(20)]}
    # Sets test a feature of whole numbers, since ONNX Runtime cuts off its fraction.
    x = np.hstack([rows(33, 5, dtype), np.trunc(rows(33, 1, dtype))])
    return ml("TreeEnsemble", x, version=5, n_targets=targets, **lists, **attributes)


def linear() -> Iterator[Case]:
    for transform, count in product(TRANSFORMS, (1, 2, 4)):
        model: dict[str, Any] = {"coefficients": (0.03 * floats(count * 5)).tolist()}
        model |= {"intercepts": [0.4] * count, "post_transform": transform}
        yield ml("LinearRegressor", floats(7, 5), targets=count, **model)
        if (transform, count) != ("PROBIT", 1):
            model["intercepts"] = [0.4 if transform == "PROBIT" else 0.0] * count
            labels = [9, 2, 4, 7][: max(count, 2)]
            yield ml("LinearClassifier", floats(7, 5), classlabels_ints=labels, **model)


def machines() -> Iterator[Case]:
    for kernel, classes, odds in product(("LINEAR", "POLY", "RBF", "SIGMOID"), (2, 4), (0, 1)):
        sizes, pairs = [3, 1, 4, 2][:classes], classes * (classes - 1) // 2
        model: dict[str, Any] = {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3.0]}
        model["support_vectors"] = floats(sum(sizes) * 5).tolist()
        alone = {"coefficients": floats(sum(sizes)).tolist(), "rho": [0.1], "one_class": odds}
        yield ml("SVMRegressor", floats(9, 5), n_supports=sum(sizes), **model, **alone)
        model |= {"coefficients": floats((classes - 1) * sum(sizes)).tolist()}
        model |= {"rho": floats(pairs).tolist(), "classlabels_ints": [6, 1, 8, 3][:classes]}
        model |= {name: floats(pairs).tolist() for name in ("prob_a", "prob_b") if odds}
        model["post_transform"] = {"POLY": "LOGISTIC", "LINEAR": "SOFTMAX"}.get(kernel, "NONE")
        yield ml("SVMClassifier", floats(9, 5), vectors_per_class=sizes, **model)
    # Features that nobody scaled, where the squares are far larger than the distances.
    vectors = 1000 * floats(6, 5) + 5000
    model = {"support_vectors": vectors.ravel().tolist(), "kernel_params": [0.2, 0.0, 0.0]}
    model |= {"coefficients": floats(6).tolist(), "rho": [0.1], "kernel_type": "RBF"}
    yield ml("SVMRegressor", vectors + floats(6, 5), n_supports=6, **model)
    model = {"rho": [0.3], "kernel_params": [0.0] * 3}
    yield ml("SVMRegressor", floats(4, 5), coefficients=floats(5).tolist(), **model)
    model |= {"coefficients": floats(15).tolist(), "classlabels_ints": [3, 2, 1]}
    yield ml("SVMClassifier", floats(4, 5), **model)


def features() -> Iterator[Case]:
    for shape in ((5,), (3, 5), (2, 3, 5)):
        yield ml("ArrayFeatureExtractor", floats(*shape), i64([[4], [0], [4]]))
    yield ml("ArrayFeatureExtractor", Stored(i64([3, 9])), i64([1, 2])).failing("from 0 to 1")
    yield ml("Binarizer", f32([[-1, 0.25, 0.3]]), threshold=0.25)
    yield ml("FeatureVectorizer", floats(3, 2), floats(3, 4), inputdimensions=[3, 2])
    for values, missing in product(([7.0], floats(5).tolist()), (np.nan, 1.0)):
        yield ml("Imputer", rows(9), imputed_value_floats=values, replaced_value_float=missing)
    yield ml("Imputer", rows(9, 2, "l"), imputed_value_int64s=[8, 9], replaced_value_int64=-1)
    for dtype, count in zip("fdil", (5, 5, 1, 5), strict=True):
        x = (9 * floats(4, 5)).astype(dtype)
        yield ml("Scaler", x, offset=floats(count).tolist(), scale=floats(count).tolist())
    for norm in ("MAX", "L1", "L2"):
        yield ml("Normalizer", np.vstack([floats(3, 3), f32([[0, 0, 0], [-1, -2, -4]])]), norm=norm)
    for x in (i64([[1, 9], [-1, 0]]), f32([1.5, 0, -1.2, 9, np.nan])):
        yield ml("OneHotEncoder", x, cats_int64s=[1, 0, -1])
    yield ml("OneHotEncoder", i64([1, 0]), cats_int64s=[1, 0], zeros=0)
    yield ml("OneHotEncoder", i64([1, 5]), cats_int64s=[1, 0], zeros=0).failing("none of the")
    for count in (1, 2, 5, 16, 37):
        keys = (2**60 + generator.permutation(50)[:count]).tolist()
        x = 2**60 + i64(np.arange(-1, 51)).reshape(2, -1)
        yield ml("LabelEncoder", x, keys_int64s=keys, values_floats=floats(count).tolist())
    for version in (2, 4):
        table = {"keys_floats": [2.0, np.nan, 0.0, 2.0, -np.inf], "values_int64s": [3, 4, 5, 6, 7]}
        yield ml("LabelEncoder", rows(9), version=version, default_int64=8, **table)
    stored = {
        "keys_tensor": np.array([0.1, 3.0]),
        "values_tensor": i64([4, 5]),
        "default_tensor": i64([6]),
    }
    tensors = {name: numpy_helper.from_array(value) for name, value in stored.items()}
    yield ml("LabelEncoder", rows(9, 5, "d"), version=4, **tensors)
    yield ml("LabelEncoder", i64([1]), keys_int64s=[1], values_strings=["a"]).failing("strings")


def cases() -> Iterator[Case]:
    for family in (regressors, classifiers, odd_trees, linear, machines, features):
        yield from family()
    for dtype, count, how in product("fd", (2, 10), range(4)):
        yield positioned(dtype, count, 1 + how % 3, aggregate_function=how)
    for transform in range(5):
        # ONNX Runtime has the numbers of SOFTMAX and LOGISTIC the wrong way round.
        case = positioned("f", 9, 2, post_transform={1: 2, 2: 1}.get(transform, transform))
        answers, attributes = case.answers(), case.model.graph.node[0].attribute
        next(it for it in attributes if it.name == "post_transform").i = transform
        yield case.giving(*answers)
