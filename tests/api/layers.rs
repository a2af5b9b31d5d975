//! Each top-level module of a crate imports only earlier modules of the crate's list, so there is no import cycle.

use std::path::{Path, PathBuf};

const LAYERS: [(&str, &[&str]); 4] = [
    ("crates/kernels/src", &["threads", "simd", "network", "trainer"]),
    ("crates/tables/src", &["error", "parse", "storage", "options", "infer", "profile", "formats"]),
    ("crates/engine/src", &["random", "config", "data", "network", "model", "codec", "inspect", "study", "plots"]),
    (
        "src",
        &[
            "sync",
            "log",
            "error",
            "names",
            "config",
            "tokens",
            "capacity",
            "store",
            "metrics",
            "copy",
            "serving",
            "state",
            "provenance",
            "aliases",
            "datasets",
            "jobs",
            "http",
            "cli",
            "app",
        ],
    ),
];

fn list_source_files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| list_source_files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Returns the names that `source` imports from the crate root. `depth` is the nesting depth of the source module.
fn find_root_imports(source: &str, depth: usize) -> Vec<String> {
    // In a nested test module, `super` refers to the module of the enclosing file.
    let source = source.split("mod tests {").next().unwrap();
    let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut names = Vec::new();
    for prefix in ["crate::".to_owned(), "super::".repeat(depth)] {
        for path in code.split(&prefix).skip(1) {
            let group = path.strip_prefix('{').map(|group| group.split('}').next().unwrap());
            for item in group.map_or(vec![path], |group| group.split(',').collect()) {
                names.push(item.trim().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect());
            }
        }
    }
    names.retain(|name: &String| !name.is_empty());
    names
}

#[test]
fn modules_import_only_lower_layers() {
    let mut violations = Vec::new();
    for (directory, layers) in LAYERS {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(directory);
        for file in list_source_files(&root) {
            let module_path = file.strip_prefix(&root).unwrap().with_extension("");
            let module = module_path.iter().next().unwrap().to_str().unwrap();
            if ["lib", "main"].contains(&module) {
                continue;
            }
            let level = layers.iter().position(|&layer| layer == module);
            let level = level.unwrap_or_else(|| panic!("add {module} to the layers of {directory}"));
            let imports = find_root_imports(&std::fs::read_to_string(&file).unwrap(), module_path.iter().count());
            let forbidden = imports.into_iter().filter(|name| !layers[..=level].contains(&name.as_str()));
            violations.extend(forbidden.map(|name| format!("{} imports {name}", file.display())));
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn find_root_imports_handles_all_import_syntaxes() {
    let source = "use crate::a::B;\nuse crate::{c, d::E};\n// crate::f\nuse super::g;\nfn h() { super::super::i::j() }";
    assert_eq!(find_root_imports(source, 2), ["a", "c", "d", "i"]);
}
