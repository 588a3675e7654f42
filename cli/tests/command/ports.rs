//! Ports of other types and layouts than the file's.

use crate::{Scene, assert_mentions};

const PORTS: &str = "--port f16 --port mask=u8(scale=1/255,channels_last) --port \
    image=u8(scale=1/255,mean=[0.485,0.456,0.406],std=[0.229,0.224,0.225],channels_last)";

#[test]
fn a_picture_goes_in_and_out_as_bytes_by_every_entrance() {
    let Some(scene) = Scene::new("ports.camera") else { return };
    scene.expect(0, &format!("build camera {PORTS} --dim N=1,4 --dim W=6 --out camera.plan"));
    let pasted = scene.expect(0, &format!("inspect camera {PORTS} --dim N=2 --dim W=6 --rust"));
    std::fs::write(scene.path("pasted.rs"), pasted.stdout).unwrap();
    let (plain, named) = (format!("camera {PORTS}"), format!("look=camera {PORTS}"));
    let models = [&plain, &named, "camera.plan", "net.rs::bare", "net.rs::signed", "pasted.rs"];
    let mut first = None;
    for model in models {
        scene.expect(0, &format!("run {model} --input pixels.npy --output-dir out"));
        let outputs = [0, 1].map(|at| std::fs::read(scene.path(&format!("out/output_{at}.npy"))));
        let outputs = outputs.map(Result::unwrap);
        if first.replace(outputs.clone()) != Some(outputs) {
            scene.python("ports.check");
        }
    }
    assert_eq!(scene.expect(0, &format!("verify camera {PORTS}")).stderr, "");
    scene.expect(0, "build camera --port f16 --dim N=2 --dim W=6 --out halves.plan");
    for halves in ["--port f16", "--model halves.plan", "--model net.rs::halves"] {
        let verified = scene.expect(0, &format!("verify camera {halves}"));
        assert_mentions(&verified.stderr, &["round the stored inputs"]);
    }
    scene.expect(1, "verify camera --port image=u8");
    scene.expect(0, &format!("bench camera {PORTS} --runs 1"));

    for (port, part) in [
        ("imag=u8", "did you mean `image`"),
        ("image=bool", "cannot become bool"),
        ("image=u8(scale=[1,2])", "does not have 2 channels"),
        ("image=u8(scale=[1,2],shift=[1,2,3])", "differ in length"),
        ("image=u8(std=0)", "no `scale` or `std` of zero"),
        ("image=u8(scal=2)", "did you mean `scale`"),
        ("image=u8(scale=", "no format of a port"),
        ("u8", "name the port"),
        ("mask=f16 --port mask=u8", "two formats"),
    ] {
        let refusal = scene.expect(2, &format!("inspect camera --default-dim 6 --port {port}"));
        assert_mentions(&refusal.stderr, &[part]);
    }
}

#[test]
fn a_declaration_keeps_its_signature_under_other_ports() {
    let Some(scene) = Scene::new("ports.camera") else { return };
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/models/fixtures/total.tflite");
    std::fs::copy(file, scene.path("total.tflite")).unwrap();
    let pasted = scene.expect(0, "inspect total.tflite --entry add --port f16 --rust");
    assert_mentions(&pasted.stdout, &["signature = \"add\"", "f16"]);
}
