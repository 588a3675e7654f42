//! Reading, editing and saving tables.

use hardwire_compiler::Config;
use hardwire_compiler::tuning::Table;

const VERSION_1: &str = include_str!("version-1.toml");

fn one_entry(device: &str, id: &str, stages: usize) -> Table {
    let mut table = Table::new();
    table.insert(device, id, Config::default().with("stages", stages));
    table
}

#[test]
fn version_1_opens_whole_and_prints_back() {
    let table = Table::parse(VERSION_1, "old.toml").unwrap();
    assert_eq!(table.devices().collect::<Vec<_>>(), ["avx2-4-threads", "sm_90"]);
    let config = table.get("sm_90", "conv f16 1x56x56x64").unwrap();
    assert_eq!(config.to_string(), "pipelined=true stages=3 tile=64x64");
    assert_eq!(Table::parse(&table.to_string(), "new.toml").unwrap(), table);
    assert_eq!(table.only("sm_90").devices().collect::<Vec<_>>(), ["sm_90"]);
}

#[test]
fn a_table_saved_on_windows_reads_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"));
    let wide = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    for bytes in [text.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
        let path = folder.path().join("tuning.toml");
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(Table::open(&path).unwrap(), Table::parse(VERSION_1, "").unwrap());
        one_entry("sm_90", "added", 2).merge_into(&path).unwrap();
        assert_eq!(Table::open(&path).unwrap().entries("sm_90").count(), 2);
    }
}

#[test]
fn saving_sorts_the_entries_and_keeps_the_comments() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.toml");
    std::fs::write(&path, VERSION_1).unwrap();
    let mut update = one_entry("sm_90", "conv f16 1x56x56x64", 4);
    update.merge(&one_entry("sm_90", "attention \"quoted\"", 2));
    update.merge(&one_entry("gfx942", "map", 1));
    update.merge_into(&path).unwrap();
    let expected = r#"# Kernel choices for the camera box.
version = 1

[avx2-4-threads]
"matmul f32 8x64x64" = { tile = "6x16", tried = 3 }

[gfx942]
map = { stages = 1 }

[sm_90]
'attention "quoted"' = { stages = 2 }
# Chosen by hand: it leaves room for the next kernel.
"conv f16 1x56x56x64" = { stages = 4 } # see the log
"#;
    assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
}

#[test]
fn writers_at_once_lose_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("tuning.toml");
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let write = move |entry| {
                one_entry("avx2", &format!("{writer} {entry}"), 1).merge_into(path).unwrap()
            };
            scope.spawn(move || (0..10).for_each(write));
        }
    });
    assert_eq!(Table::open(path).unwrap().entries("avx2").count(), 40);
}

#[test]
fn a_malformed_table_names_its_line_and_is_not_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.toml");
    for (text, expected) in [
        ("version = 1\n[avx2]\n\"a\" = { tile = \n", "tuning.toml:"),
        ("version = 1\n[avx2]\n\"a\" = {}\n\"a\" = {}\n", "tuning.toml:4: duplicate key"),
        ("version = 1\n[avx2]\n\n\"a\" = 3\n", "tuning.toml:4: `a` has no settings"),
        (
            "version = 1\n[avx2]\n\"a\" = { stages = 2.5 }\n",
            "tuning.toml:3: `stages` cannot be this float",
        ),
        ("version = 1\n[avx2]\n\"a\" = { tried = -1 }\n", "tuning.toml:3: `tried` cannot be"),
        ("version = 1\nstages = 3\n", "tuning.toml:2: `stages` is not a device's section"),
        ("\nversion = 2\n", "tuning.toml:2: this table has version 2"),
        ("[package]\nname = \"crate\"\n", "tuning.toml:1: this is not a tuning table"),
    ] {
        std::fs::write(&path, text).unwrap();
        for error in [
            Table::open(&path).unwrap_err(),
            one_entry("avx2", "b", 1).merge_into(&path).unwrap_err(),
        ] {
            assert!(error.message().contains(expected), "{error}");
        }
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    }
}
