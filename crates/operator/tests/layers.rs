//! Keeps the code's structure: no modules import each other in a circle, and the engine knows no kind of job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

/// A module's path from the name of its crate's folder on, as in `["plan", "engine", "facts"]`.
type Module = Vec<String>;

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Without comments and tests.
fn read_modules(folder: &Path, parent: &Module, into: &mut BTreeMap<Module, String>) {
    for entry in folder.read_dir().expect("the folder is readable").flatten() {
        let (path, mut module) = (entry.path(), parent.clone());
        let name = path.file_stem().and_then(|name| name.to_str()).expect("the name is text");
        module.extend((!["mod", "lib", "main"].contains(&name)).then(|| name.to_string()));
        if path.is_dir() {
            read_modules(&path, &module, into);
        } else if path.extension().is_some_and(|it| it == "rs") && name != "tests" {
            let text = std::fs::read_to_string(&path).expect("the file is readable");
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default().lines();
            into.insert(
                module,
                Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join(" "),
            );
        }
    }
}

fn all_modules() -> BTreeMap<Module, String> {
    let mut modules = BTreeMap::new();
    for entry in crates().read_dir().expect("the folder is readable").flatten() {
        read_modules(
            &entry.path().join("src"),
            &vec![entry.file_name().to_string_lossy().into()],
            &mut modules,
        );
    }
    modules
}

/// The paths that `text` begins with: one, or all those of a group such as `a::{b, c::d}`.
fn paths_at(text: &str) -> Vec<Module> {
    let end = text.find(|c: char| !(c.is_alphanumeric() || "_:".contains(c))).unwrap_or(text.len());
    let start = Module::from_iter(text[..end].split(':').filter(|it| !it.is_empty()).map(String::from));
    if !(text[..end].ends_with("::") && text[end..].starts_with('{')) {
        return vec![start];
    }
    let (mut paths, mut depth) = (Vec::new(), 0);
    for (at, character) in text[end..].char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => paths.extend(paths_at(text[end + at + 1..].trim_start())),
            _ => {}
        }
    }
    paths.into_iter().map(|rest| [start.clone(), rest].concat()).collect()
}

/// For each module, the siblings that it or any module inside it imports.
fn imports(modules: &BTreeMap<Module, String>) -> BTreeMap<Module, BTreeSet<Module>> {
    let (relative, import) = (pattern(r"\b(crate|super)::"), pattern(r"\buse (self::)?"));
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, text) in modules {
        for path in relative.find_iter(text).flat_map(|found| paths_at(&text[found.start()..])) {
            let mut target = module.clone();
            for part in path {
                let child = |name: &str| [target.clone(), vec![name.to_string()]].concat();
                // A name that a module passes on from one of its children leads to that child.
                let passed_on = import
                    .find_iter(&modules[&target])
                    .flat_map(|it| paths_at(&modules[&target][it.end()..]));
                let source = passed_on.filter(|it| it.last() == Some(&part)).map(|it| child(&it[0]));
                match (&*part, [child(&part)].into_iter().chain(source).find(|it| modules.contains_key(it))) {
                    ("crate", _) => target.truncate(1),
                    ("super", _) => _ = target.pop(),
                    (_, Some(inner)) => target = inner,
                    (_, None) => break,
                }
            }
            if let Some(fork) = module.iter().zip(&target).position(|(own, other)| own != other) {
                imports.entry(module[..=fork].to_vec()).or_default().insert(target[..=fork].to_vec());
            }
        }
    }
    imports
}

/// The imports that are part of a circle.
fn circles(mut imports: BTreeMap<Module, BTreeSet<Module>>) -> Vec<String> {
    loop {
        let (before, imported) = (imports.clone(), BTreeSet::from_iter(imports.values().flatten().cloned()));
        imports.values_mut().for_each(|others| others.retain(|other| before.contains_key(other)));
        imports.retain(|module, others| !others.is_empty() && imported.contains(module));
        if imports == before {
            let names = |others: &BTreeSet<Module>| {
                Vec::from_iter(others.iter().flat_map(|it| it.last().cloned())).join(", ")
            };
            return imports
                .iter()
                .map(|(module, others)| format!("{} -> {}", module.join("::"), names(others)))
                .collect();
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let imports = imports(&all_modules());
    assert!(imports.len() > 100, "the sources were not understood");
    assert_eq!(circles(imports).join("\n"), "");
}

#[test]
fn a_circle_through_a_group_and_a_name_that_is_passed_on_is_found() {
    let modules = [
        ("c", "pub use b::Thing;"),
        ("c a", "use crate::{d::X, Thing};"),
        ("c b", ""),
        ("c b inner", "fn f() { crate::a::g() }"),
        ("c d", ""),
    ];
    let modules = modules.map(|(path, text)| (path.split(' ').map(String::from).collect(), text.to_string()));
    assert_eq!(circles(imports(&modules.into())), ["c::a -> b", "c::b -> a"]);
}

#[test]
fn the_engine_names_no_kind_and_only_the_attempt_can_change_its_facts() {
    let (kind, mutable_facts) =
        (pattern(r"\bKind\b|job\.kind\b|JobStatus"), pattern(r"&mut Facts|mut facts\b"));
    for (module, text) in
        all_modules().iter().filter(|(module, _)| module.starts_with(&["plan".into(), "engine".into()]))
    {
        assert!(!kind.is_match(text), "{module:?} names a kind or a stored status");
        assert!(!mutable_facts.is_match(text), "{module:?} can change the facts");
    }
}
