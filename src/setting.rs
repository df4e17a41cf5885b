//! Refuses, by name, settings that can't work.

#[track_caller]
pub(crate) fn above_zero<T: Default + PartialEq>(name: &str, value: T) -> T {
    assert!(value != T::default(), "tower-shield: `{name}` must be above zero");
    value
}

#[track_caller]
pub(crate) fn require(holds: bool, name: &str, rule: &str) {
    assert!(holds, "tower-shield: `{name}` must {rule}");
}
