//! The ways to compute a product.

use hardwire_kernels::cpu::{Typed, family};
use hardwire_kernels::params::{MATRIX_SIDE, VECTORS_FOR_ONE_ROW};
use hardwire_kernels::params::{Product, WinogradLine};

use super::fit::Selector;
use super::machine::{Machine, Tile};
use super::winograd_line::Line;
use crate::back::choose::choose;
use crate::ir::DType;
use crate::schedule::Task;
use crate::schedule::records::Choice;
use crate::{Config, Result};

/// Products of `[rows, depth]` and `[depth, columns]`, one for each batch and group.
#[derive(Clone)]
pub(super) struct Problem {
    pub machine: Machine,
    /// The type that the right side is stored as.
    pub storage: DType,
    pub batches: usize,
    pub groups: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// If the rows are windows of an image that do not form a matrix.
    pub windows: Option<Windows>,
    /// If Winograd's method applies, the output's images, height and width.
    pub image: Option<[usize; 3]>,
    /// If it applies along one axis instead.
    pub line: Option<Line>,
}

/// What it takes to read the rows of a product from an image.
#[derive(Clone)]
pub(super) struct Windows {
    /// The length of each run of adjacent elements, when the rows are gathered and in a band.
    pub runs: [usize; 2],
    /// The elements of the image for each row and group.
    pub fresh: usize,
    /// The rows of a plane, which a band cannot go beyond.
    pub plane: usize,
    /// The elements of a band for one row, and for each further row. None if there is no padding.
    pub band: Option<[usize; 2]>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// The rows are read as a matrix, or as windows of a band.
    Direct,
    /// The windows are first copied to rows.
    Gathered,
    /// Tiles of outputs with this side count as rows.
    Winograd(usize),
    /// As the first, but narrowed to `bf16` for a matrix unit.
    Matrix,
}

impl Method {
    /// As the setting `algorithm`.
    pub fn name(self) -> String {
        match self {
            Method::Direct => "direct".to_owned(),
            Method::Gathered => "gathered".to_owned(),
            Method::Matrix => "matrix".to_owned(),
            Method::Winograd(side) => format!("winograd{side}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Blocking {
    pub method: Method,
    pub tile: Tile,
    /// The rows of a block, which stays in cache while all the panels pass.
    pub rows: usize,
    /// The depth of a block.
    pub depth: usize,
    /// The parts along the rows and along the columns.
    pub grid: [usize; 2],
}

/// Candidates, best first.
pub(super) type Ranking = Vec<(Blocking, Config)>;

impl Blocking {
    pub fn parts(&self) -> usize {
        self.grid[0] * self.grid[1]
    }

    /// Its kernel, unless that is Winograd's.
    pub fn kernel(&self, machine: &Machine) -> Typed<Product> {
        let family = if self.tile.0 == 1 { family::matrix_vector } else { family::product };
        family.on(machine.set_for(self.method == Method::Matrix))
    }

    fn config(&self, machine: &Machine) -> Config {
        Config::default()
            .with("algorithm", self.method.name())
            .with("tile", format!("{}x{}", self.tile.0, self.tile.1 * machine.lanes))
            .with("rows", self.rows)
            .with("depth", self.depth)
            .with("split", format!("{}x{}", self.grid[0], self.grid[1]))
    }
}

impl Selector<'_> {
    pub fn choose_blocking(
        &mut self,
        task: &Task,
        id: String,
        problem: &Problem,
    ) -> Result<(Choice, Blocking)> {
        let (id, methods) = match task.config.shares_weights {
            true => (id + " shared", self.common_methods(problem, task.dtype)),
            false => (id, problem.methods()),
        };
        if !self.rankings.contains_key(&id) {
            let ranking = problem.rank(methods, |rows, panels| self.grids(rows, panels));
            self.rankings.insert(id.clone(), ranking);
        }
        let agreed = if task.config.shares_weights {
            Vec::new()
        } else {
            self.agreed_methods(task, problem)
        };
        let mut ranking = problem.rank(agreed, |rows, panels| self.grids(rows, panels));
        let others = self.rankings[&id].iter().filter(|other| !ranking.contains(other));
        ranking.extend(Vec::from_iter(others.cloned()));
        let candidates = ranking.iter().map(|(_, config)| config.clone()).collect();
        let choice = choose(self.options, task, id, candidates)?;
        let blocking = ranking[choice.chosen].0;
        Ok((choice, blocking))
    }

    /// The ways to lay threads over rows and panels.
    pub fn grids(&self, rows: usize, panels: usize) -> Vec<[usize; 2]> {
        let mut grids = Vec::new();
        for parts in self.part_counts(rows * panels) {
            for across in (1..=parts).filter(|across| parts.is_multiple_of(*across)) {
                let grid = [(parts / across).min(rows), across.min(panels)];
                if !grids.contains(&grid) {
                    grids.push(grid);
                }
            }
        }
        grids
    }
}

impl Problem {
    /// The best of these ways for one thread, if the `product` kernel has any.
    pub fn best_alone(&self, methods: Vec<(Method, Tile)>) -> Option<Blocking> {
        let mut candidates = self.timed(methods, |_, _| vec![[1, 1]]).into_iter();
        candidates.find(|it| it.tile.0 > 1 && !matches!(it.method, Method::Winograd(_)))
    }

    pub fn least_cycles(&self, selector: &Selector<'_>) -> f64 {
        self.cycles(&self.timed(self.methods(), |rows, panels| selector.grids(rows, panels))[0])
    }

    /// The best, then the best with each other value of each setting, then the runners-up.
    fn rank(
        &self,
        methods: Vec<(Method, Tile)>,
        grids: impl Fn(usize, usize) -> Vec<[usize; 2]>,
    ) -> Ranking {
        const RUNNERS_UP: usize = 8;
        let (mut seen, mut leaders, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for blocking in self.timed(methods, grids) {
            let Blocking { method, tile, rows, depth, grid } = blocking;
            let settings = [[tile.0, tile.1], [rows, 0], [depth, 0], grid];
            let known = seen.len();
            for setting in settings.into_iter().enumerate().map(|setting| (method, setting)) {
                if !seen.contains(&setting) {
                    seen.push(setting);
                }
            }
            if seen.len() > known { &mut leaders } else { &mut others }.push(blocking);
        }
        leaders.extend(others.into_iter().take(RUNNERS_UP));
        leaders.into_iter().map(|blocking| (blocking, blocking.config(&self.machine))).collect()
    }

    /// Every candidate, the fastest first.
    pub fn timed(
        &self,
        methods: Vec<(Method, Tile)>,
        grids: impl Fn(usize, usize) -> Vec<[usize; 2]>,
    ) -> Vec<Blocking> {
        let mut all = Vec::new();
        for (method, tile) in methods {
            let ([rows, span], depths) = (self.rows_under(method), self.depths(method, tile));
            let panels = self.groups * self.columns.div_ceil(tile.1 * self.machine.lanes);
            for grid in grids(rows, panels) {
                let share = rows.div_ceil(grid[0]).min(span);
                for rows in even_blocks(share, tile.0, &[12, 24, 48, 96, 144, 256]) {
                    let blockings =
                        depths.iter().map(|&depth| Blocking { method, tile, rows, depth, grid });
                    all.extend(blockings.map(|blocking| (self.cycles(&blocking), blocking)));
                }
            }
        }
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        all.into_iter().map(|(_, blocking)| blocking).collect()
    }

    pub fn methods(&self) -> Vec<(Method, Tile)> {
        let mut methods = vec![Method::Direct];
        methods.extend(self.windows.as_ref().map(|_| Method::Gathered));
        methods.extend(self.image.iter().flat_map(|_| [2, 4].map(Method::Winograd)));
        methods.extend(self.line.map(|_| Method::Winograd(WinogradLine::TILE)));
        let tiles = self.machine.tiles(self.columns).rev();
        let pairs =
            methods.into_iter().flat_map(|method| tiles.clone().map(move |tile| (method, tile)));
        let vectors = self.columns.div_ceil(self.machine.lanes).next_power_of_two();
        let one_row = (self.rows, self.groups) == (1, 1) && self.windows.is_none();
        let lone = one_row.then_some((Method::Direct, (1, vectors.min(VECTORS_FOR_ONE_ROW))));
        let square = (Method::Matrix, (MATRIX_SIDE, MATRIX_SIDE / self.machine.lanes));
        let matrix = self.machine.matrix.filter(|_| self.storage == DType::BF16).map(|_| square);
        lone.into_iter().chain(matrix).chain(pairs).collect()
    }

    /// The methods whose panels are those that this matrix gets with any other number of rows.
    pub fn common_methods(&self) -> Vec<(Method, Tile)> {
        let mut methods = self.methods();
        if methods.iter().any(|&(method, _)| method == Method::Matrix) {
            methods.retain(|&(method, _)| method == Method::Matrix);
            return methods;
        }
        // With one row, each panel is a power of two wide, and so is the last.
        let suits_one_row = |&(_, vectors): &Tile| {
            let last = (self.columns % (vectors * self.machine.lanes)).div_ceil(self.machine.lanes);
            vectors.is_power_of_two() && last.max(1).is_power_of_two()
        };
        let tiles = self.machine.tiles(self.columns).filter(suits_one_row);
        let (_, width) =
            tiles.max_by_key(|(rows, vectors)| rows * vectors).expect("one vector suits");
        methods.iter_mut().filter(|(_, tile)| tile.0 == 1).for_each(|(_, tile)| tile.1 = width);
        // Along a line, tiles are worth their larger weights at all but the shortest lengths.
        let in_tiles = self.line.is_some() && !self.machine.isa.is_small;
        methods.retain(|&(method, tile)| {
            tile.1 == width && matches!(method, Method::Winograd(_)) == in_tiles
        });
        methods
    }

    /// The rows in all, and the most of them that one block can span.
    pub fn rows_under(&self, method: Method) -> [usize; 2] {
        if let (Method::Winograd(_), Some(Line { tiles: [lines, tiles], .. })) = (method, self.line)
        {
            return [lines * tiles, tiles];
        }
        match (method, self.image, &self.windows) {
            (Method::Winograd(side), Some([images, height, width]), _) => {
                [images * height.div_ceil(side) * width.div_ceil(side); 2]
            }
            (Method::Direct | Method::Matrix, _, Some(windows)) => [self.rows, windows.plane],
            _ => [self.batches * self.rows, self.rows],
        }
    }

    /// The products that a method makes for each row, and the depth of each.
    pub fn products_under(&self, method: Method) -> [usize; 2] {
        match (method, self.line) {
            (Method::Winograd(_), Some(line)) => [line.points, line.segments * line.channels],
            (Method::Winograd(side), None) => [(side + 2) * (side + 2), self.depth / 9],
            _ => [1, self.depth],
        }
    }

    /// The length of the runs that a block of the depth is made of.
    pub fn run_under(&self, method: Method) -> Option<usize> {
        self.windows.as_ref().map(|windows| windows.runs[usize::from(method != Method::Gathered)])
    }

    fn depths(&self, method: Method, tile: Tile) -> Vec<usize> {
        match method {
            Method::Winograd(_) => vec![self.products_under(method)[1]],
            Method::Matrix => vec![self.depth],
            // One tile uses each weight once, so they are best read in order.
            _ if self.rows <= tile.0 => vec![self.depth],
            _ => even_blocks(
                self.depth,
                self.run_under(method).unwrap_or(16),
                &[128, 256, 384, 768, 1536],
            ),
        }
    }
}

/// Sizes near each of `targets` that cut `total` into nearly equal blocks of whole units.
fn even_blocks(total: usize, unit: usize, targets: &[usize]) -> Vec<usize> {
    let size =
        |&target: &usize| total.div_ceil(total.div_ceil(target)).next_multiple_of(unit).min(total);
    let mut sizes: Vec<usize> = targets.iter().map(size).collect();
    sizes.dedup();
    sizes
}
