//! The imports of `rollout/` and `plugin/` lead one way.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, ItemMod, ItemUse, UseTree, visit::Visit};

/// From the ground up.
const LAYERS: [&str; 13] = [
    "base", "desired", "observed", "write", "rights", "state", "assess", "status", "forecast", "request",
    "schedule", "act", "groups",
];

/// The path of a module or an item, from the root of its crate.
type Name = Vec<String>;

/// The files of a crate, each with the names that it uses, apart from those in tests.
struct Crate(BTreeMap<Name, Uses>);

#[derive(Default)]
struct Uses {
    module: Name,
    children: BTreeSet<String>,
    /// The names of its own items.
    defined: BTreeSet<String>,
    /// What its `use` items bring in, by the name that each has there.
    imported: Vec<(String, Name)>,
    /// The other paths that it spells out.
    paths: Vec<Name>,
}

impl Uses {
    /// `None` for a path that leads into another crate.
    fn absolute(&self, path: &[String]) -> Option<Name> {
        let ups = path.iter().take_while(|step| *step == "super").count();
        let (base, rest) = match path[0].as_str() {
            "crate" => (&[][..], &path[1..]),
            "self" => (&self.module[..], &path[1..]),
            "super" => (&self.module[..self.module.len() - ups], &path[ups..]),
            first if self.children.contains(first) && path.len() > 1 => (&self.module[..], path),
            _ => return None,
        };
        Some([base, rest].concat())
    }

    fn import(&mut self, tree: &UseTree, prefix: &[String]) {
        let extended = |step: &syn::Ident| [prefix, &[step.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(path) => return self.import(&path.tree, &extended(&path.ident)),
            UseTree::Group(group) => return group.items.iter().for_each(|item| self.import(item, prefix)),
            UseTree::Name(name) => (name.ident.to_string(), extended(&name.ident)),
            UseTree::Rename(rename) => (rename.rename.to_string(), extended(&rename.ident)),
            UseTree::Glob(_) => ("*".into(), prefix.to_vec()),
        };
        self.imported.extend(self.absolute(&path).map(|path| (name, path)));
    }
}

impl Visit<'_> for Uses {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.import(&item.tree, &[]);
    }

    /// The only inline modules are tests.
    fn visit_item_mod(&mut self, _: &ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let steps = Vec::from_iter(path.segments.iter().map(|step| step.ident.to_string()));
        self.paths.extend(self.absolute(&steps).filter(|_| steps.len() > 1));
        syn::visit::visit_path(self, path);
    }
}

fn name_of(item: &Item) -> Option<String> {
    Some(match item {
        Item::Const(item) => item.ident.to_string(),
        Item::Enum(item) => item.ident.to_string(),
        Item::Fn(item) => item.sig.ident.to_string(),
        Item::Static(item) => item.ident.to_string(),
        Item::Struct(item) => item.ident.to_string(),
        Item::Trait(item) => item.ident.to_string(),
        Item::Type(item) => item.ident.to_string(),
        _ => return None,
    })
}

impl Crate {
    fn read(name: &str) -> Self {
        let mut this = Self(BTreeMap::new());
        this.read_module(&Path::new(env!("CARGO_MANIFEST_DIR")).join(name).join("src"), Vec::new());
        this
    }

    fn read_module(&mut self, stem: &Path, module: Name) {
        let file = [stem.with_extension("rs"), stem.join("mod.rs"), stem.join("lib.rs")]
            .into_iter()
            .find(|it| it.exists());
        let file = syn::parse_file(&fs::read_to_string(file.unwrap()).unwrap()).unwrap();
        let child = |item: &Item| match item {
            Item::Mod(child) if child.ident != "tests" => Some(child.ident.to_string()),
            _ => None,
        };
        let (children, defined) =
            (file.items.iter().filter_map(child).collect(), file.items.iter().filter_map(name_of).collect());
        let mut uses = Uses { module, children, defined, ..Default::default() };
        uses.visit_file(&file);
        for child in &uses.children {
            self.read_module(&stem.join(child), [&uses.module[..], std::slice::from_ref(child)].concat());
        }
        self.0.insert(uses.module.clone(), uses);
    }

    /// The file that defines an item, which others may export again.
    fn home(&self, item: &[String]) -> &Name {
        let (module, uses) =
            (0..=item.len()).rev().find_map(|length| self.0.get_key_value(&item[..length])).unwrap();
        let Some(wanted) = item.get(module.len()).filter(|wanted| *wanted != "self") else { return module };
        let origin = uses.imported.iter().find_map(|(name, path)| match name.as_str() {
            "*" => self
                .0
                .get(path)?
                .defined
                .contains(wanted)
                .then(|| [&path[..], std::slice::from_ref(wanted)].concat()),
            _ => (name == wanted).then(|| path.clone()),
        });
        origin.map_or(module, |origin| self.home(&origin))
    }

    /// The other files that a file uses.
    fn imports(&self, file: &Name) -> BTreeSet<&Name> {
        let Uses { imported, paths, .. } = &self.0[file];
        let homes = imported.iter().map(|(_, path)| path).chain(paths).map(|item| self.home(item));
        homes.filter(|home| *home != file).collect()
    }

    /// The files that use themselves by way of others.
    fn files_in_circles(&self) -> Vec<String> {
        let is_in_circle = |file: &&Name| {
            let (mut reached, mut next) = (BTreeSet::new(), vec![*file]);
            while let Some(current) = next.pop() {
                next.extend(self.imports(current).into_iter().filter(|used| reached.insert(*used)));
            }
            reached.contains(file)
        };
        let files = Vec::from_iter(self.0.keys());
        assert!(
            files.iter().filter(|file| !self.imports(file).is_empty()).count() > 10,
            "no imports were found"
        );
        files.into_iter().filter(is_in_circle).map(|file| file.join("::")).collect()
    }
}

#[test]
fn no_folder_of_rollout_imports_one_above_it() {
    let rollout = Crate::read("rollout");
    let layer =
        |file: &Name| LAYERS.iter().position(|layer| *layer == file[0]).expect("a folder is in no layer");
    for file in rollout.0.keys().filter(|file| !file.is_empty()) {
        for used in rollout.imports(file) {
            assert!(layer(used) <= layer(file), "{} imports {}", file.join("::"), used.join("::"));
        }
    }
}

#[test]
fn no_files_of_rollout_or_of_the_plugin_import_each_other_in_a_circle() {
    assert_eq!(Crate::read("rollout").files_in_circles(), [""; 0]);
    assert_eq!(Crate::read("plugin").files_in_circles(), [""; 0]);
}
