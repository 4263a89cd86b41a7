use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

fn assigned(values: &mut Values, argument: &str, syntax: Syntax) -> Result<Value, String> {
    values.assign(argument, syntax, |text| Ok(text.into())).map_err(|error| format!("{error:#}"))?;
    Ok(json!(values.tree))
}

fn of_file(text: &str) -> Values {
    let mut values = Values::default();
    values.add_file(&file("values.yaml", text), &mut Vec::new()).unwrap();
    values
}

#[test]
fn an_assignment_changes_one_place_of_the_values() {
    let mut values = of_file("a: {b: 1, c: [x, z]}\n---\n---\na: {d: null}");
    let changed = assigned(&mut values, r"a.c[1]=07,a.e\.f=TRUE,g[1].h={1,\,}", Syntax::Typed).unwrap();
    assert_eq!(
        changed,
        json!({"a": {"b": 1, "c": ["x", "07"], "d": null, "e.f": true}, "g": [null, {"h": [1, ","]}]})
    );
    let mut merged = values.clone();
    assert_eq!(
        assigned(&mut merged, r#" {"a": {"b": 2}}"#, Syntax::Json).unwrap()["a"]["c"],
        changed["a"]["c"]
    );
    assert_eq!(values.dropped_by(&of_file("a: {c: []}")), ["a.b", "a.d", r"a.e\.f", "g"]);
}

#[test]
fn a_fault_names_the_key() {
    let deep = format!("{}=1", ["a"; 100].join("."));
    for (argument, syntax, cause) in [
        ("a=1,b", Syntax::Typed, "b has no value"),
        ("a[x]=1", Syntax::Typed, "a needs an index"),
        ("a[65537]=1", Syntax::Typed, "a needs an index"),
        ("a[0]b=1", Syntax::Typed, "a[0] must be followed"),
        ("a..b=1", Syntax::Text, "a key is empty"),
        ("a={1", Syntax::Typed, "the value of a: its list lacks"),
        ("a={1", Syntax::Json, "the value of a: it is not JSON"),
        (&deep, Syntax::Typed, "more than 64 levels"),
    ] {
        assert_says(&assigned(&mut Values::default(), argument, syntax).unwrap_err(), cause);
    }
    let refusal = Values::default().add_file(&file("values.yaml", "- a"), &mut Vec::new()).unwrap_err();
    assert_says(&refusal.to_string(), "values.yaml, document 1 (line 1): values must be a mapping");
}

#[test]
fn large_numbers_of_set_are_passed_as_integers_and_stay_so_while_they_are_unchanged() {
    let mut values = of_file("file: 5000000");
    assigned(&mut values, r"small=999999,a\.b[0]=1000000,text=1000000x,c=-2000000", Syntax::Typed).unwrap();
    assert_eq!(values.integer_assignments(false), [r"a\.b[0]=1000000", "c=-2000000"]);
    let mut again = of_file("a.b: [1000000]\nc: 3000000");
    again.keep_integers_of(&values);
    assert_eq!(again.integer_assignments(false), [r"a\.b[0]=1000000"]);
}

#[test]
fn no_argument_panics_and_the_path_of_an_integer_leads_back_to_it() {
    let mut random = StdRng::seed_from_u64(1);
    let parts = ["a", "é", ".", ",", "=", "=", "[", "]", "[1]", "{", "}", "\\", "1234567", "null", "\"", " "];
    for _ in 0..20_000 {
        let argument =
            String::from_iter((0..random.random_range(1..9)).map(|_| *parts.choose(&mut random).unwrap()));
        for syntax in [Syntax::Typed, Syntax::Text, Syntax::Json, Syntax::Literal] {
            let mut values = Values::default();
            let Ok(tree) = assigned(&mut values, &argument, syntax) else { continue };
            for assignment in values.integer_assignments(true) {
                assert_eq!(
                    assigned(&mut values, &assignment, Syntax::Typed).as_ref(),
                    Ok(&tree),
                    "{argument}"
                );
            }
        }
    }
}

#[test]
fn values_with_vast_paths_are_refused_before_those_are_built() {
    let vast = json!({"k".repeat(1 << 20): vec![1; 100]}).to_string();
    let error = Values::default().add_file(&file("values.json", vast), &mut Vec::new()).unwrap_err();
    assert_says(&format!("{error:#}"), "values.json: the paths of the values take more than 64 MiB");
}
