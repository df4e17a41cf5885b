//! The check at start-up.

use std::time::Duration;

use tower_shield::{
    BloomGateLayer, Http, KnownIds, Shield,
    binlog::{Binlog, StartError},
};

use crate::database::{Database, PASSWORD, is_mysql};

fn binlog(url: &str) -> Binlog<Http> {
    Binlog::new(&Shield::http(), url)
}

fn names_of(table: &str, url: &str) -> Binlog<Http> {
    binlog(url).table(table, ["id", "name"], |_: (u64, String), batch| batch)
}

async fn assert_refused(binlog: Binlog<Http>, reason: &str) {
    let shown = format!("{binlog:?}");
    let error = binlog.start().await.expect_err(reason);
    assert!(error.to_string().contains(reason), "{error}");
    assert!(!format!("{shown} {error} {error:?}").contains(PASSWORD), "{shown} {error:?}");
}

#[tokio::test]
async fn a_setting_that_hides_changes_is_named() {
    let database = Database::start().await;
    let own = if is_mysql() {
        ("binlog_row_value_options", "PARTIAL_JSON", "''")
    } else {
        ("log_bin_compress", "ON", "OFF")
    };
    for (name, bad, good) in
        [("binlog_format", "MIXED", "ROW"), ("binlog_row_image", "MINIMAL", "FULL"), own]
    {
        database.run(&format!("SET GLOBAL {name} = {bad}")).await;
        assert_refused(names_of("users", &database.url()), &format!("`{name}` is \"{bad}\"")).await;
        database.run(&format!("SET GLOBAL {name} = {good}")).await;
    }
    assert!(names_of("users", &database.url()).start().await.is_ok());
}

#[tokio::test]
async fn a_server_that_does_not_log_the_table_is_refused() {
    for (options, reason) in [
        (&["--skip-log-bin"][..], "`log_bin` is \"OFF\", and must be ON"),
        (&["--binlog-do-db=a", "--binlog-do-db=b"], "`binlog_do_db` is \"a,b\""),
        (&["--binlog-ignore-db=a", "--binlog-ignore-db=app"], "`binlog_ignore_db` is \"a,app\""),
        (&["--read-only", "--log-slave-updates=OFF"], "_updates` is \"OFF\""),
    ] {
        let database = Database::with(options).await;
        assert_refused(names_of("users", &database.url()), reason).await;
    }
}

#[tokio::test]
async fn each_missing_grant_is_named_in_words_that_the_server_takes() {
    let database = Database::start().await;
    database.run("REVOKE ALL PRIVILEGES, GRANT OPTION FROM follower@'127.0.0.1'").await;
    let error = names_of("users", &database.url()).start().await.unwrap_err();
    let StartError::Several(errors) = error else { panic!("{error}") };
    let mut granted = Vec::new();
    for error in errors {
        let (StartError::Grant { needed } | StartError::UnseenTable { needed, .. }) = error else {
            panic!("{error}")
        };
        database.run(&format!("GRANT {needed} TO follower@'127.0.0.1'")).await;
        granted.push(needed);
    }
    let all = ["SELECT ON `app`.`users`", "REPLICATION CLIENT ON *.*", "REPLICATION SLAVE ON *.*"];
    assert_eq!(granted, all);
    assert!(names_of("users", &database.url()).start().await.is_ok());

    // With a grant for one table, the server won't say whether another exists.
    assert_refused(names_of("usres", &database.url()), "\"app.usres\" does not exist").await;
}

#[tokio::test]
async fn all_faults_are_listed_together() {
    let database = Database::start().await;
    database.run("SET GLOBAL binlog_format = MIXED").await;
    let faulty = names_of("teams", &database.url()).table(
        "users",
        ["id", "name", "mail"],
        |_: (Vec<u8>, Option<u32>, String), batch| batch,
    );
    let error = faulty.start().await.unwrap_err().to_string().replace("bigint(20)", "bigint");
    let expected = r#"can't follow the binlog: 5 checks failed
- the server's `binlog_format` is "MIXED", and must be ROW
- table "app.teams" does not exist
- table "app.users" has a column "id" that is bigint unsigned, which can't be mapped to `Vec<u8>`
- table "app.users" has a column "name" that is varchar(60), which can't be mapped to `Option<u32>`
- table "app.users" has no column "mail""#;
    assert_eq!(error, expected);
}

#[tokio::test]
async fn a_mapping_that_does_not_suit_its_table_is_refused() {
    let database = Database::start().await;
    let url = database.url();
    for (columns, reason) in [
        ("id INT NOT NULL", "has no column \"name\""),
        ("id INT, name TEXT NOT NULL", "\"id\" that can be NULL"),
        (
            "id CHAR(9) NOT NULL, name TEXT NOT NULL",
            "\"id\" that is char(9), which can't be mapped to `u64`",
        ),
        ("id DOUBLE NOT NULL, name TEXT NOT NULL", "\"id\" that can't be mapped, as it is double"),
        ("id INT NOT NULL, name TEXT CHARSET utf16 NOT NULL", "as it is text in utf16"),
    ] {
        database.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})")).await;
        assert_refused(names_of("t", &url), reason).await;
    }
    if !is_mysql() {
        database.run("ALTER TABLE users ADD notes TEXT COMPRESSED").await;
        assert_refused(names_of("users", &url), "\"notes\" that can't be read").await;
    }
    database.run("CREATE VIEW people AS SELECT * FROM users").await;
    database.run("GRANT SHOW VIEW ON app.* TO follower@'127.0.0.1'").await;
    assert_refused(names_of("people", &url), "is a view").await;
    assert_refused(names_of("users`; DROP TABLE t; --", &url), "does not exist").await;
}

#[tokio::test]
async fn a_cascade_into_a_followed_table_is_refused_until_it_is_allowed() {
    let database = Database::start().await;
    let posts = || names_of("posts", &database.url());
    for action in ["ON DELETE CASCADE", "ON UPDATE CASCADE", "ON DELETE SET NULL", ""] {
        let create = format!(
            "DROP TABLE IF EXISTS posts;
             CREATE TABLE posts (id INT PRIMARY KEY, name TEXT NOT NULL, author BIGINT UNSIGNED,
                                 FOREIGN KEY (author) REFERENCES users (id) {action})"
        );
        database.run(&create).await;
        if action.is_empty() {
            assert!(posts().start().await.is_ok());
        } else {
            assert_refused(posts(), action).await;
            assert!(posts().allow_cascades("app.posts").start().await.is_ok());
        }
    }
    assert_refused(posts().allow_cascades("post"), "is not followed").await;
}

#[tokio::test]
async fn a_bad_url_or_login_is_refused_without_showing_the_password() {
    let mut database = Database::start().await;
    let url = database.url();
    assert_refused(binlog(&url), "no table").await;
    assert_refused(names_of("users", url.trim_end_matches("/app")), "needs a database").await;
    assert_refused(names_of("users", &url.replace(PASSWORD, "wrong")), "Access denied").await;
    for bad in [
        url.replace("mysql:", "postgres:"),
        format!("{url}?{PASSWORD}=1"),
        format!("{url}?tcp_nodelay={PASSWORD}"),
        format!("{PASSWORD}:@"),
        format!("mysql://follower:{PASSWORD}"),
    ] {
        assert_refused(names_of("users", &bad), "the URL is malformed").await;
    }
    database.kill();
    assert_refused(names_of("users", &url), "refused").await;
}

#[tokio::test]
async fn start_returns_after_its_first_clear_which_a_gate_without_a_source_reports() {
    let (database, shield, known) = (Database::start().await, Shield::http(), KnownIds::new(10));
    known.load([1_u64]);
    let _gate = BloomGateLayer::new(&shield, &known, |_| Some(1));
    let binlog =
        Binlog::new(&shield, &database.url()).table("users", ["id"], |_: u64, batch| batch);
    let follower = binlog.start().await.unwrap();

    let gate = known.stats();
    assert_eq!((follower.status().clears, gate.live), (1, false));
    assert!(gate.last_error.unwrap().contains("`KnownIds::rebuild_every`"));
}

#[test]
#[should_panic = "`settle_time` must be above zero"]
fn a_settle_time_of_zero_is_refused() {
    let _ = binlog("").settle_time(Duration::ZERO);
}
