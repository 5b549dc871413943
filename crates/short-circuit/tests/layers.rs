//! The library's folders are layers, in the order in which `lib.rs` declares them.

use std::fs;
use std::path::{Path, PathBuf};

fn files_of(module: &Path) -> Vec<PathBuf> {
    match fs::read_dir(module) {
        Ok(entries) => entries.flat_map(|entry| files_of(&entry.unwrap().path())).collect(),
        Err(_) => vec![module.with_extension("rs")],
    }
}

#[test]
fn no_folder_uses_a_later_one() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(source.join("lib.rs")).unwrap();
    let layers: Vec<&str> =
        lib.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert!(layers.len() > 10, "{layers:?}");

    for (position, layer) in layers.iter().enumerate() {
        for file in files_of(&source.join(layer)) {
            let text = fs::read_to_string(&file).unwrap();
            for later in &layers[position + 1..] {
                assert!(!text.contains(&format!("crate::{later}::")), "{file:?} uses {later}");
            }
        }
    }
}
