//! `inspect --html`, in Chromium.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Scene, assert_mentions, has_program};

/// What `visit.html` finds when it opens and uses `report.html`.
fn visit(scene: &Scene) -> Value {
    fs::write(scene.path("visit.html"), include_str!("visit.html")).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--no-first-run", "--disable-quic"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(["--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    chromium.args(["--allow-file-access-from-files", "--dump-dom"]);
    // Chromium's sandbox does not start for root.
    let owner =
        std::os::unix::fs::MetadataExt::uid(&fs::metadata(scene.path("visit.html")).unwrap());
    chromium.args((owner == 0).then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", scene.path("profile").display()));
    let output = chromium.arg(scene.path("visit.html")).output().unwrap();
    let page = String::from_utf8(output.stdout).unwrap();
    let found = page.split_once("id=\"found\">").and_then(|(_, rest)| rest.split_once("</script>"));
    serde_json::from_str(found.unwrap_or_default().0).unwrap_or_else(|_| panic!("{page}"))
}

#[test]
fn the_page_draws_the_plan_and_keeps_names_as_text() {
    let Some(scene) = Scene::new("odd_names").filter(|_| has_program("chromium")) else { return };
    let plan = scene.json("inspect odd --json");
    let steps = plan["steps"].as_array().unwrap();
    scene.expect(0, "inspect odd --html report.html");
    let page = visit(&scene);

    assert_eq!(page["foreign"], json!([]), "a name became an element, or something was fetched");
    assert_eq!(page["rows"].as_array().unwrap().len(), steps.len());
    for (row, step) in page["rows"].as_array().unwrap().iter().zip(steps) {
        assert_eq!(
            [&row[0], &row[2], &row[4]],
            [&step["operation"], &step["name"], &step["kernel"]]
        );
        assert!(row[7].as_str().unwrap().ends_with('s'), "{row}");
    }
    assert!(steps[0]["name"].as_str().unwrap().contains("</script>"));
    assert_mentions(
        page["ports"].as_str().unwrap(),
        &[plan["inputs"][0]["name"].as_str().unwrap()],
    );
    // Two products in a chain, a residual from the first to the second, and a softmax.
    assert_eq!(page["edges"], json!(["-1 0", "0 1", "0 2", "1 2", "2 3", "3 4"]));
    assert_eq!((&page["buffers"], &page["overlaps"]), (&json!(5), &json!(0)));
    assert_eq!((&page["chosenRow"], &page["chosenBuffers"]), (&json!(2), &json!(3)));
    assert_mentions(page["detail"].as_str().unwrap(), &["Step 2", "8.0 KiB in, 4.0 KiB out"]);
    assert_eq!((&page["matches"], &page["rescaled"]), (&json!(1), &json!(true)));

    let other = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    scene.expect(0, &format!("build odd --target {other} --out other.plan"));
    assert_mentions(
        &scene.expect(0, "inspect other.plan --html report.html").stderr,
        &["no times"],
    );
    let saved = visit(&scene);
    assert_eq!(saved["edges"], page["edges"]);
    assert_mentions(saved["notes"].as_str().unwrap(), &["Not timed", other]);
}
