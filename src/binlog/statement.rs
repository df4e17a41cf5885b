//! What a statement in the log means for the cache. Its text may hold a password: never show it.

use super::table::TableName;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Statement<'a> {
    /// It opens a transaction, or marks a place in one.
    Inside,
    /// It changes no row by itself, and ends any transaction that is open.
    Harmless,
    XaEnd {
        xid: &'a str,
    },
    XaCommit {
        xid: &'a str,
    },
    XaRollback {
        xid: &'a str,
    },
    /// DDL or TRUNCATE, which changes only what it names.
    Definition,
    /// A write logged as text. Through triggers and views it may change any table.
    Opaque,
}

impl<'a> Statement<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        let (verb, rest) = first_word(text);
        let (object, rest) = first_word(rest);
        let xid = rest.trim().trim_end_matches(" ONE PHASE");
        match (&*verb, &*object) {
            ("BEGIN" | "SAVEPOINT", _) | ("ROLLBACK", "TO") | ("XA", "START") => Self::Inside,
            ("XA", "END") => Self::XaEnd { xid },
            ("XA", "COMMIT") => Self::XaCommit { xid },
            ("XA", "ROLLBACK") => Self::XaRollback { xid },
            ("COMMIT" | "ROLLBACK" | "GRANT" | "REVOKE" | "FLUSH" | "OPTIMIZE", _)
            | ("ANALYZE", "TABLE")
            | ("SET", "PASSWORD" | "DEFAULT")
            | ("CREATE" | "ALTER" | "DROP" | "RENAME", "USER" | "ROLE") => Self::Harmless,
            ("CREATE" | "ALTER" | "DROP" | "RENAME" | "TRUNCATE" | "REPAIR", _) => Self::Definition,
            _ => Self::Opaque,
        }
    }
}

/// The first word in capitals, and what follows it.
fn first_word(mut text: &str) -> (String, &str) {
    loop {
        text = text.trim_start();
        // The server runs what is in `/*! */`, so that is no comment.
        let end = match text.as_bytes() {
            [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] => break,
            [b'/', b'*', ..] => "*/",
            [b'#', ..] | [b'-', b'-', ..] => "\n",
            _ => break,
        };
        text = text.split_once(end).map_or("", |(_, rest)| rest);
    }
    let (word, rest) = text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()));
    (word.to_ascii_uppercase(), rest)
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$'
}

/// Whether a definition may concern `table`. When in doubt, it does.
pub(super) fn may_concern(text: &str, table: &TableName) -> bool {
    let mentions = |name: &str| {
        // A version may touch the word after it: `/*!50001users*/`.
        let is_name = |word: &str| {
            let bare = word.trim_start_matches(|c: char| c.is_ascii_digit());
            word.eq_ignore_ascii_case(name) || bare.eq_ignore_ascii_case(name)
        };
        // Any other name may be spelt in several ways, by quoting or by character set.
        !name.chars().all(is_in_word) || text.split(|c| !is_in_word(c)).any(is_name)
    };
    mentions(&table.table)
        || (mentions("DATABASE") || mentions("SCHEMA")) && mentions(&table.database)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::mutants;

    #[test]
    fn a_statement_is_known_by_its_first_words_after_any_comments() {
        for (text, meaning) in [
            ("BEGIN", Statement::Inside),
            ("ROLLBACK TO `a`", Statement::Inside),
            ("ROLLBACK", Statement::Harmless),
            ("create user 'users'@'%'", Statement::Harmless),
            ("/* tool */ -- why\n # how\n truncate users", Statement::Definition),
            ("/*!40000 DELETE FROM users WHERE */ GRANT", Statement::Opaque),
            ("ANALYZE UPDATE users SET a = 1", Statement::Opaque),
            ("SET STATEMENT a = 1 FOR DELETE FROM users", Statement::Opaque),
            ("XA COMMIT X'61',X'',1 ONE PHASE", Statement::XaCommit { xid: "X'61',X'',1" }),
            ("/* never closed", Statement::Opaque),
        ] {
            assert_eq!(Statement::of(text), meaning, "{text}");
        }
    }

    #[test]
    fn a_definition_concerns_the_tables_and_databases_that_it_names() {
        let table = |name| TableName::parse(name, Some("app")).unwrap();
        for (text, concerns) in [
            ("RENAME TABLE _users_new TO `app`.`USERS`", true),
            ("TRUNCATE /*!50001users*/", true),
            ("DROP DATABASE app", true),
            ("DROP DATABASE other", false),
            ("ALTER TABLE app.users_archive ADD a INT", false),
        ] {
            assert_eq!(may_concern(text, &table("users")), concerns, "{text}");
        }
        assert!(may_concern("TRUNCATE b\u{fffd}cher", &table("bücher")));
    }

    #[test]
    fn a_damaged_write_is_never_taken_for_harmless() {
        let table = TableName::parse("users", Some("app")).unwrap();
        for bytes in mutants("/* é */ -- a\n DELETE FROM users".as_bytes()) {
            let text = String::from_utf8_lossy(&bytes);
            assert_eq!(Statement::of(&text), Statement::Opaque, "{text}");
            assert!(may_concern(&text, &table) || !text.ends_with(" users"), "{text}");
        }
    }
}
