//! A job on real input, whose result must not depend on the allocator.

use std::{mem, thread};

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// Threads at each stage.
const THREADS: usize = 4;

/// Parses `text` on several threads, edits each copy in its own way on another thread, and writes
/// each back on the caller's. So most blocks are freed by a thread that did not allocate them.
pub fn edit_on_threads(text: &str) -> Result<String> {
    thread::scope(|scope| {
        let start = |number| {
            let parser = scope.spawn(|| serde_json::from_str(text));
            scope.spawn(move || {
                let mut value: Value = parser.join().expect("the parser does not panic")?;
                edit(&mut value, number);
                serde_json::Result::Ok(value)
            })
        };
        let editors: Vec<_> = (0..THREADS).map(start).collect();
        let mut output = String::new();
        for editor in editors {
            let value = editor.join().expect("the editor does not panic");
            output += &serde_json::to_string_pretty(&value.context("the input is not JSON")?)?;
            output.push('\n');
        }
        Ok(output)
    })
}

/// Grows strings, shrinks and reorders arrays, and renames, adds and drops members.
fn edit(value: &mut Value, number: usize) {
    match value {
        Value::String(text) => *text += &text.to_uppercase().repeat(number),
        Value::Array(items) => {
            items.iter_mut().for_each(|item| edit(item, number));
            items.reverse();
            items.push(json!({ "length": items.len() }));
            items.shrink_to_fit();
        }
        Value::Object(members) => {
            for (name, mut member) in mem::take(members) {
                if !member.is_null() {
                    edit(&mut member, number);
                    members.insert(format!("{name}-{number}"), member);
                }
            }
        }
        scalar => *scalar = scalar.to_string().into(),
    }
}
