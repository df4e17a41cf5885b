//! Writes from the console.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use tower_shield::binlog::{Binlog, Role};

use crate::{
    database::{Database, is_mysql},
    node::{Node, eventually, followed, settle},
};

#[tokio::test]
async fn each_kind_of_write_shows_and_leaves_other_answers_cached() {
    let (database, node, follower) = followed(&[]).await;
    for (write, changed) in [
        ("UPDATE users SET name = 'Ada' WHERE id = 1", &[1][..]),
        ("INSERT INTO users VALUES (4, 'refused by the gate', 1)", &[4]),
        ("DELETE FROM users WHERE id = 2", &[2]),
        ("INSERT INTO users VALUES (2, 'remembered as absent', 1)", &[2]),
        ("UPDATE users SET id = 5 WHERE id = 3", &[3, 5]),
        ("REPLACE INTO users VALUES (1, 'Grace', 1)", &[1]),
    ] {
        let loads = node.loads();
        database.run(write).await;
        settle(&database, &follower).await;
        node.assert_agrees(&database, 1..=5).await;
        assert_eq!(node.loads() - loads, changed.len() as u64, "{write}");
    }
    let status = follower.status();
    assert_eq!((status.role, status.clears, status.last_error), (Role::Following, 1, None));
    assert_eq!(status.rows, 6);
}

#[tokio::test]
async fn a_row_that_moves_invalidates_its_old_tag_and_its_new_one() {
    let database = Database::start().await;
    database
        .run("INSERT INTO users VALUES (1, 'a', 1), (2, 'b', 1), (3, 'c', 2), (4, 'd', 3)")
        .await;
    let node = Node::new(&database);
    let by_team = node.binlog(&database.url()).table("app.users", ["team"], |team: i32, batch| {
        batch.invalidate_tag(&format!("team:{team}"))
    });
    let follower = node.follow(&database, by_team).await;
    node.assert_agrees(&database, 1..=4).await;

    database.run("UPDATE users SET team = 2 WHERE id = 1").await;
    settle(&database, &follower).await;
    node.assert_agrees(&database, 1..=4).await;
    assert_eq!(node.loads(), 4 + 3);
}

#[tokio::test]
async fn a_rollback_causes_no_wrong_answer_even_where_it_is_logged() {
    let (database, node, follower) =
        followed(&["--loose-gtid-mode=OFF", "--loose-enforce-gtid-consistency=OFF"]).await;
    database.run("CREATE TABLE audit (note TEXT) ENGINE = MyISAM").await;
    let changes = "UPDATE users SET name = 'never' WHERE id = 1; DELETE FROM users WHERE id = 2;
                   INSERT INTO users VALUES (4, 'never', 1)";
    // A write that can't be undone makes the server log what it rolls back.
    let lasting = "INSERT INTO audit VALUES ('stays')";
    for (open, close) in [
        (format!("BEGIN; {changes}"), "ROLLBACK"),
        (format!("BEGIN; {changes}; {lasting}"), "ROLLBACK"),
        (
            format!(
                "BEGIN; UPDATE users SET name = 'kept' WHERE id = 3; SAVEPOINT s; {changes}; {lasting}"
            ),
            "ROLLBACK TO s; COMMIT",
        ),
        (format!("XA START 'x'; {changes}; XA END 'x'; XA PREPARE 'x'"), "XA ROLLBACK 'x'"),
    ] {
        let mut console = database.console().await;
        for sql in [&*open, close] {
            console.query_drop(sql).await.unwrap();
            settle(&database, &follower).await;
            node.assert_agrees(&database, 1..=4).await;
        }
    }
    assert_eq!(node.name(1).await.unwrap(), "user 1");
    assert_eq!(node.name(3).await.unwrap(), "kept");
    assert_eq!(follower.status().clears, 1);
}

#[tokio::test]
async fn an_xa_transaction_shows_when_it_commits_long_after_its_rows_were_logged() {
    let (database, node, first) = followed(&[]).await;
    let mut consoles = Vec::new();
    for id in [1, 2] {
        let mut console = database.console().await;
        let update = format!("UPDATE users SET name = 'late' WHERE id = {id}");
        let prepare = format!("XA START 'x{id}'; {update}; XA END 'x{id}'; XA PREPARE 'x{id}'");
        console.query_drop(prepare).await.unwrap();
        consoles.push(console);
    }
    settle(&database, &first).await;
    node.assert_agrees(&database, 1..=2).await;

    consoles[0].query_drop("XA COMMIT 'x1'").await.unwrap();
    settle(&database, &first).await;
    assert_eq!(node.name(1).await.unwrap(), "late");
    assert_eq!(first.status().clears, 1);

    first.stop().await;
    let unaware = node.follow(&database, node.binlog(&database.url())).await;
    assert_eq!(node.name(2).await.unwrap(), "user 2");
    consoles[1].query_drop("XA COMMIT 'x2'").await.unwrap();
    settle(&database, &unaware).await;
    assert_eq!(node.name(2).await.unwrap(), "late");
}

#[tokio::test]
async fn a_row_read_between_its_event_and_its_commit_is_invalidated_again() {
    let database = Database::start().await;
    database.add_users(1).await;
    // Semi-synchronous replication holds back a logged commit until a replica has it. None does.
    let semi_sync = if is_mysql() {
        database.run("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'").await;
        "SET GLOBAL rpl_semi_sync_source"
    } else {
        "SET GLOBAL rpl_semi_sync_master"
    };
    let node = Node::new(&database);
    let binlog = node.binlog(&database.url()).settle_time(Duration::from_secs(5));
    let follower = node.follow(&database, binlog).await;
    node.name(1).await;
    database
        .run(&format!("{semi_sync}_wait_point = AFTER_SYNC; {semi_sync}_timeout = 600000"))
        .await;
    database.run(&format!("{semi_sync}_enabled = ON")).await;

    let hasty = node.binlog(&database.url()).start().await.unwrap_err();
    assert!(hasty.to_string().contains("`settle_time`"), "{hasty}");

    tokio::join!(database.run("UPDATE users SET name = 'Ada'"), async {
        eventually("the event arrives", async || node.name(1).await.is_some() && node.loads() > 1)
            .await;
        tokio::time::sleep(Duration::from_millis(100)).await; // Past the early repeat.
        assert_eq!(node.name(1).await.unwrap(), "user 1");
        database.run(&format!("{semi_sync}_enabled = OFF")).await;
    });
    settle(&database, &follower).await;
    assert_eq!(node.name(1).await.unwrap(), "Ada");
}

#[tokio::test]
async fn a_write_logged_as_a_statement_or_in_part_clears() {
    let (database, node, follower) = followed(&[]).await;
    database.run("CREATE VIEW people AS SELECT * FROM users").await;
    let by_name = Binlog::new(&node.shield, &database.url()).table(
        "users",
        ["name"],
        |name: String, batch| batch.invalidate_tag(&name),
    );
    drop(follower);
    let follower = node.follow(&database, by_name).await;
    let mut writes = vec![
        ("SET binlog_format = STATEMENT; UPDATE people SET name = 'a'", "as a statement"),
        (
            "SET binlog_row_image = MINIMAL; UPDATE users SET id = 4 WHERE id = 1",
            "binlog_row_image",
        ),
    ];
    if !is_mysql() {
        let compressed = "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10;
                          UPDATE users SET name = REPEAT('b', 60)";
        writes.push((compressed, "can't be decoded"));
    }
    for (write, cause) in writes {
        node.assert_agrees(&database, 1..=4).await;
        database.run(write).await;
        settle(&database, &follower).await;
        node.assert_agrees(&database, 1..=4).await;
        assert!(follower.status().last_clear.unwrap().contains(cause), "{follower:?}");
    }
}

#[tokio::test]
async fn other_ways_of_logging_rows_need_no_clear() {
    for options in [
        &["--binlog-row-image=MINIMAL", "--binlog-checksum=NONE"][..],
        &["--binlog-row-metadata=FULL", "--loose-binlog-rows-query-log-events=ON"],
        &[
            "--loose-binlog-transaction-compression=ON",
            "--loose-gtid-mode=ON",
            "--loose-enforce-gtid-consistency=ON",
            "--max-binlog-size=4096",
        ],
    ] {
        let (database, node, follower) = followed(options).await;
        for round in 0..40 {
            let write = format!("UPDATE users SET name = '{round}'; UPDATE users SET id = 10 - id");
            database.run(&write).await;
        }
        database.run("FLUSH BINARY LOGS; INSERT INTO users VALUES (4, 'new', 1)").await;
        settle(&database, &follower).await;
        node.assert_agrees(&database, 1..=9).await;
        let status = follower.status();
        assert_eq!((status.rows, status.clears, status.last_error), (241, 1, None), "{options:?}");
    }
}

#[tokio::test]
async fn a_mapping_that_panics_or_names_nothing_clears_and_the_follower_goes_on() {
    let database = Database::start().await;
    database.add_users(3).await;
    let node = Node::new(&database);
    let faulty =
        Binlog::new(&node.shield, &database.url()).table("users", ["id"], |id: u8, batch| {
            assert_ne!(id, 1, "a fault in the mapping");
            batch.invalidate(if id == 2 { "no path".to_owned() } else { format!("/users/{id}") })
        });
    let follower = node.follow(&database, faulty).await;
    for (id, clears) in [(1, 2), (2, 3), (256, 4), (3, 4)] {
        node.assert_agrees(&database, [id]).await;
        database.run(&format!("REPLACE INTO users VALUES ({id}, 'new', 1)")).await;
        settle(&database, &follower).await;
        assert_eq!(node.name(id).await.unwrap(), "new");
        assert_eq!(follower.status().clears, clears, "{follower:?}");
    }
}

#[tokio::test]
async fn a_dropped_follower_leaves_the_server() {
    let (database, _node, follower) = followed(&[]).await;
    let readers = async || {
        let query = "SELECT ID FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog%'";
        database.rows::<u64>(query).await.len()
    };
    assert_eq!(readers().await, 1);
    drop(follower);
    eventually("its connection is gone", async || readers().await == 0).await;
}
