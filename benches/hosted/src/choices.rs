//! Lists of choices, as options give them.

/// `items` in their order, without repeats.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for item in items {
        if !found.contains(&item) {
            found.push(item);
        }
    }
    found
}

/// `chosen` without repeats, or `all` if it is empty.
pub fn or_all<T: Copy + PartialEq>(chosen: &[T], all: &[T]) -> Vec<T> {
    distinct(if chosen.is_empty() { all } else { chosen }.iter().copied())
}
