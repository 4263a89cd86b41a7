//! `--ignore`: fields that others may overwrite, which become an annotation of their objects.

use std::{fmt, str::FromStr};

use anyhow::{Result, ensure};
use objectset_openapi::keys;

use super::{Manifest, Selector};

/// One `KIND[/NAME]:POINTER`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IgnoreRule {
    objects: Selector,
    pointer: String,
}

impl FromStr for IgnoreRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A name may have a colon, but no slash.
        let (objects, steps) =
            text.split_once(":/").ok_or("use KIND[/NAME]:POINTER, such as Deployment/web:/spec/replicas")?;
        let pointer = format!("/{steps}");
        keys::ignored_fields(&pointer)?;
        Ok(Self { objects: objects.parse()?, pointer })
    }
}

impl fmt::Display for IgnoreRule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.objects, self.pointer)
    }
}

impl IgnoreRule {
    /// A rule for each pointer in the annotation of an installed object.
    pub(crate) fn all_in(object: &Manifest) -> impl Iterator<Item = Self> {
        let objects = format!("{}/{}", object.kind_name().kind, object.name());
        let pointers = object.annotation(keys::IGNORE).into_iter().flat_map(|list| list.split(','));
        pointers.filter_map(move |pointer| format!("{objects}:{}", pointer.trim()).parse().ok())
    }

    /// Whether it selects an object whose annotation lacks its pointer.
    pub(super) fn adds_to(&self, objects: &[Manifest]) -> bool {
        let mut selected = objects.iter().filter(|object| self.objects.selects(object));
        selected.any(|object| !Self::all_in(object).any(|it| it.pointer == self.pointer))
    }

    /// Adds the pointer to the annotation of each object that the rule selects. There must be one.
    pub(super) fn annotate(&self, objects: &mut [Manifest]) -> Result<()> {
        let is_found = objects.iter().any(|object| self.objects.selects(object));
        ensure!(is_found, "--ignore: the input has no {}", self.objects);
        self.annotate_any(objects);
        Ok(())
    }

    /// The same for a remembered rule, whose object the input may have dropped.
    pub(super) fn annotate_any(&self, objects: &mut [Manifest]) {
        for object in objects.iter_mut().filter(|object| self.objects.selects(object)) {
            let pointers: Vec<_> =
                object.annotation(keys::IGNORE).into_iter().chain([&*self.pointer]).collect();
            object.annotate(keys::IGNORE, &pointers.join(","));
        }
    }
}
