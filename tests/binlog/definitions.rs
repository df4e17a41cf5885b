//! Changes to tables themselves, under a running follower.

use crate::{
    database::{Database, url_at},
    node::{Node, followed, settle},
    relay::{Link, Relay},
};

#[tokio::test]
async fn answers_are_right_after_each_definition_and_rows_are_mapped_again() {
    let (database, node, follower) = followed(&[]).await;
    for (round, definition) in [
        "ALTER TABLE users ADD COLUMN age BIGINT NOT NULL DEFAULT 4 FIRST",
        "ALTER TABLE users MODIFY age BIGINT NOT NULL DEFAULT 4 AFTER id",
        "ALTER TABLE users DROP name, ADD name VARCHAR(300) NOT NULL DEFAULT 'nobody'",
        "/* a comment */ TRUNCATE users",
        "CREATE TABLE ghost (name TEXT, team INT DEFAULT 1, id INT PRIMARY KEY);
         INSERT INTO ghost VALUES ('swapped in', 1, 4); RENAME TABLE users TO old, ghost TO users",
        "DROP DATABASE app; CREATE DATABASE app;
         CREATE TABLE app.users (team INT DEFAULT 1, id INT PRIMARY KEY, name TEXT)
         SELECT 3 AS id, 'selected in' AS name",
    ]
    .into_iter()
    .enumerate()
    {
        database.run(definition).await;
        settle(&database, &follower).await;
        node.gate_closes().await;
        node.assert_agrees(&database, 1..=4).await;

        let clears = follower.status().clears;
        database.run(&format!("REPLACE INTO users (id, name) VALUES (1, 'round {round}')")).await;
        settle(&database, &follower).await;
        node.assert_agrees(&database, 1..=4).await;
        assert_eq!(follower.status().clears, clears, "{definition}");
    }
}

#[tokio::test]
async fn what_happens_to_other_tables_and_to_accounts_costs_no_cached_answer() {
    let (database, node, follower) = followed(&[]).await;
    let loads = node.loads();
    let elsewhere = "CREATE TABLE users_archive (id INT); INSERT INTO users_archive VALUES (1);
        TRUNCATE users_archive; CREATE USER other; GRANT SELECT ON app.users TO other;
        CREATE DATABASE other; ANALYZE TABLE users; FLUSH TABLES; FLUSH BINARY LOGS";
    database.run(elsewhere).await;
    settle(&database, &follower).await;
    node.assert_agrees(&database, 1..=4).await;
    assert_eq!((node.loads(), follower.status().clears), (loads, 1));
}

#[tokio::test]
async fn rows_logged_before_their_columns_swapped_places_end_in_right_answers() {
    let database = Database::start().await;
    database.run("ALTER TABLE users MODIFY team BIGINT NOT NULL DEFAULT 9").await;
    database.add_users(3).await;
    let (node, relay) = (Node::new(&database), Relay::to(database.port).await);
    let follower = node.follow(&database, node.binlog(&url_at(relay.port))).await;
    node.assert_agrees(&database, 1..=4).await;

    relay.set(Link::Down);
    let writes = "UPDATE users SET name = 'early'; INSERT INTO users (id, name) VALUES (4, 'new');
        ALTER TABLE users MODIFY team BIGINT NOT NULL FIRST, MODIFY id BIGINT UNSIGNED AFTER name";
    database.run(writes).await;
    relay.set(Link::Up);
    settle(&database, &follower).await;
    node.assert_agrees(&database, 1..=4).await;
}

#[tokio::test]
async fn a_change_of_columns_kept_out_of_the_log_is_noticed() {
    let (database, node, follower) = followed(&[]).await;
    for definition in ["FLUSH TABLES", "ALTER TABLE users ADD age BIGINT NOT NULL DEFAULT 9 FIRST"]
    {
        database.run(&format!("SET sql_log_bin = 0; {definition}")).await;
        database.run("UPDATE users SET name = CONCAT(name, '!')").await;
        settle(&database, &follower).await;
        node.assert_agrees(&database, 1..=4).await;
    }
    assert_eq!(follower.status().clears, 1);
}

#[tokio::test]
async fn a_mapped_column_that_is_gone_clears_and_a_new_cascade_is_reported() {
    let (database, node, follower) = followed(&[]).await;
    let by_age = node.binlog(&database.url()).table("users", ["age"], |_: u8, batch| batch);
    database.run("ALTER TABLE users ADD age INT NOT NULL DEFAULT 9").await;
    drop(follower);
    let follower = node.follow(&database, by_age).await;
    let definitions = "CREATE TABLE teams (id INT PRIMARY KEY); INSERT INTO teams VALUES (1);
        ALTER TABLE users DROP age, ADD FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE";
    database.run(definitions).await;
    settle(&database, &follower).await;
    node.assert_agrees(&database, 1..=4).await;

    database.run("UPDATE users SET name = 'Ada'").await;
    settle(&database, &follower).await;
    node.assert_agrees(&database, 1..=4).await;
    let status = follower.status();
    assert_eq!(status.last_clear.unwrap(), "app.users has no column \"age\"");
    assert!(status.last_error.unwrap().contains("ON DELETE CASCADE"));
}
