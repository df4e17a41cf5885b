//! The values that a mapping sees, on a server that logs no names and no signs.

use std::{fmt::Debug, sync::mpsc};

use tower_shield::{
    Shield,
    binlog::{Binlog, Column},
};

use crate::{
    database::{Database, is_mysql},
    node::{followed, settle},
};

/// Inserts the values into the column `c` of a new table. Returns what the mapping got.
async fn mapped<T: Column + Debug + Send + 'static>(
    database: &Database,
    columns: &str,
    insert: &str,
) -> Vec<T> {
    database.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})")).await;
    let (seen, values) = mpsc::channel();
    let binlog = Binlog::new(&Shield::http(), &database.url())
        .settle_time(std::time::Duration::from_millis(1))
        .table("t", ["C"], move |value: T, batch| {
            seen.send(value).unwrap();
            batch
        });
    let follower = binlog.start().await.unwrap();
    settle(database, &follower).await;
    database.run(&format!("INSERT INTO t {insert}")).await;
    settle(database, &follower).await;
    assert_eq!(follower.status().clears, 1, "{columns}: {follower:?}");
    values.try_iter().collect()
}

#[tokio::test]
async fn large_unsigned_ids_invalidate_the_keys_that_readers_use() {
    let (database, node, follower) = followed(&[]).await;
    for (column, id) in [("INT", 4_000_000_000), ("BIGINT", u64::MAX)] {
        database.run(&format!("ALTER TABLE users MODIFY id {column} UNSIGNED")).await;
        settle(&database, &follower).await;
        node.gate_closes().await;
        let clears = follower.status().clears;
        for name in ["inserted", "updated"] {
            assert_ne!(node.name(id).await.as_deref(), Some(name));
            database.run(&format!("REPLACE INTO users VALUES ({id}, '{name}', 1)")).await;
            settle(&database, &follower).await;
            assert_eq!(node.name(id).await.unwrap(), name);
        }
        assert_eq!(follower.status().clears, clears);
    }
}

#[tokio::test]
async fn integers_of_every_width_keep_their_extremes() {
    let database = Database::start().await;
    for (kind, bits) in [("TINY", 8), ("SMALL", 16), ("MEDIUM", 24), ("", 32), ("BIG", 64)] {
        let half = 1_i128 << (bits - 1);
        for (sign, values) in [("", [-half, -1, half - 1]), ("UNSIGNED", [0, half, 2 * half - 1])] {
            let [a, b, c] = values;
            let column = format!("c {kind}INT {sign} NOT NULL");
            let insert = format!("VALUES ({a}), ({b}), ({c})");
            assert_eq!(mapped::<i128>(&database, &column, &insert).await, values, "{column}");
        }
    }
}

#[tokio::test]
async fn text_is_what_a_query_returns() {
    let database = Database::start().await;
    let mut cases = vec![
        ("VARCHAR(10) CHARSET utf8mb4", "('Zoë 🦀'), (''), (NULL), ('a ')"),
        ("VARCHAR(300) CHARSET latin1", "('€ÿŠžŸ“a”'), (REPEAT('é', 300))"),
        ("CHAR(5) CHARSET ascii", "('ab  ')"),
        ("CHAR(255) CHARSET utf8mb4", "(REPEAT('🦀', 255)), ('a')"),
        ("MEDIUMTEXT CHARSET utf8mb4", "(REPEAT('long', 50000))"),
        (r"ENUM('a', 'it''s', 'x,y)', 'c\\d')", r"('it''s'), ('x,y)'), ('c\\d'), ('a')"),
        ("DATE", "('2024-02-29'), ('9999-12-31')"),
        ("INT", "(-7)"),
    ];
    if !is_mysql() {
        let uuids =
            "('123e4567-e89b-12d3-a456-426614174000'), ('0190c3b2-7a10-7cc1-98c4-dc0c0c070000')";
        cases.push(("UUID", uuids));
    }
    for (kind, values) in cases {
        let (column, insert) = (format!("c {kind}"), format!("VALUES {values}"));
        let seen = mapped::<Option<String>>(&database, &column, &insert).await;
        assert_eq!(seen, database.rows::<Option<String>>("SELECT c FROM t").await, "{kind}");
    }
}

#[tokio::test]
async fn bytes_keep_their_trailing_zeros_and_may_exceed_a_packet() {
    let database = Database::start().await;
    let padded = mapped::<Vec<u8>>(&database, "c BINARY(4) NOT NULL", "VALUES (x'ff000000')").await;
    assert_eq!(padded, [[0xff, 0, 0, 0]]);

    let columns = "a LONGBLOB, b LONGBLOB, c VARBINARY(4) NOT NULL";
    let huge = "VALUES (REPEAT('a', 10000000), REPEAT('b', 10000000), x'0100')";
    assert_eq!(mapped::<Vec<u8>>(&database, columns, huge).await, [[1, 0]]);
}

#[tokio::test]
async fn columns_of_every_other_type_are_stepped_over() {
    let database = Database::start().await;
    let mut others = vec![
        ("FLOAT".to_owned(), "1.5"),
        ("DOUBLE".into(), "-2.5"),
        ("YEAR".into(), "2024"),
        ("SET('a','b','c','d','e','f','g','h','i')".into(), "'a,i'"),
        ("JSON".into(), r#"'{"a": [1, 2]}'"#),
        ("POINT".into(), "POINT(1, 2)"),
        ("TINYBLOB".into(), "'a'"),
        ("VARCHAR(9) CHARSET utf16".into(), "'a'"),
        ("INT".into(), "NULL"),
        ("INT AS (1 + 1) VIRTUAL".into(), "DEFAULT"),
        ("INT AS (1 + 1) STORED".into(), "DEFAULT"),
    ];
    others.extend([1, 8, 9, 64].map(|bits| (format!("BIT({bits})"), "1")));
    for digits in 0..=6 {
        others.push((format!("TIME({digits})"), "'-01:02:03.45'"));
        others.push((format!("DATETIME({digits})"), "'2024-01-02 03:04:05.678'"));
        others.push((format!("TIMESTAMP({digits}) NULL"), "'2024-01-02 03:04:05.678'"));
    }
    others.extend((1..=20).map(|digits| (format!("DECIMAL({}, {digits})", 3 * digits), "-1.5")));
    let hidden = if is_mysql() {
        others.push(("VECTOR(2)".into(), "STRING_TO_VECTOR('[1, 2]')"));
        "INDEX ((c + 1)), INDEX ((CAST(c4->'$.a' AS UNSIGNED ARRAY)))"
    } else {
        others.push(("INET6".into(), "'::1'"));
        "long_unique TEXT INVISIBLE, UNIQUE (long_unique)"
    };

    let columns = others.iter().enumerate().map(|(place, (kind, _))| format!("c{place} {kind}, "));
    let columns = format!("{} c INT NOT NULL, {hidden}", String::from_iter(columns));
    let row: String = others.iter().map(|(_, value)| format!("{value}, ")).collect();
    let insert = format!("VALUES ({row} 7), ({row} 8)");
    assert_eq!(mapped::<u32>(&database, &columns, &insert).await, [7, 8]);
}
