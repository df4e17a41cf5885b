//! A real database server in a temporary folder, on loopback.

use std::{
    env, fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
    time::{Duration, Instant},
};

use mysql_async::{
    Conn, OptsBuilder, Row,
    prelude::{FromRow, Queryable},
};
use tempfile::TempDir;

pub const PASSWORD: &str = "only-for-this-test";
/// Kills the server when the pipe closes, so that it can't outlive even a killed test.
const KEEPER: &str = r#""$@" & read -r _; kill -9 $! 2>/dev/null; wait"#;
const SMALL: [&str; 3] = [
    "--innodb-buffer-pool-size=64M",
    "--performance-schema=OFF",
    "--loose-innodb-log-file-size=8M",
];

/// The files of a new installation. Copying them is much faster than installing.
static BLANK: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("data");
    let mut install = Command::new(if is_mysql() { server() } else { find("mariadb-install-db") });
    install.args(placed_in(folder.path())).args(SMALL);
    if is_mysql() {
        install.args(["--initialize-insecure", "--skip-log-bin"]);
    } else {
        install.args(["--auth-root-authentication-method=normal", "--skip-test-db"]);
    }
    let output = install.output().unwrap();
    assert!(output.status.success(), "the database was not installed: {output:?}");
    let files = files_under(&data).into_iter();
    files.map(|file| (file.strip_prefix(&data).unwrap().into(), fs::read(&file).unwrap())).collect()
});

pub fn is_mysql() -> bool {
    env::var_os("MYSQLD").is_some()
}

fn server() -> PathBuf {
    env::var_os("MYSQLD").map_or_else(|| find("mariadbd"), PathBuf::from)
}

fn find(program: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/usr/libexec".into()]);
    let found = folders.map(|folder| folder.join(program)).find(|file| file.exists());
    found.unwrap_or_else(|| panic!("{program} is not installed; tests/run installs it"))
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn placed_in(folder: &Path) -> Vec<String> {
    use std::os::unix::fs::MetadataExt;
    let mut options = vec![
        "--no-defaults".to_owned(),
        format!("--datadir={}/data", folder.display()),
        format!("--tmpdir={}", folder.display()),
    ];
    options.extend((folder.metadata().unwrap().uid() == 0).then(|| "--user=root".to_owned()));
    options
}

/// Below the range that outgoing connections use, so that it is still free after a restart.
fn free_port() -> u16 {
    use std::hash::{BuildHasher, RandomState};
    let ports =
        std::iter::repeat_with(|| 20_000 + (RandomState::new().hash_one(()) % 12_000) as u16);
    ports.take(1000).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// It has the database `app` with the table `users`, and a user `follower` with the least grants.
pub struct Database {
    keeper: Option<Child>,
    folder: TempDir,
    options: Vec<String>,
    pub port: u16,
}

impl Database {
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    /// `options` follow those that turn on a binlog in ROW format. All else is at its default.
    pub async fn with(options: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        for (file, bytes) in &*BLANK {
            let file = folder.path().join("data").join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, bytes).unwrap();
        }
        let options = options.iter().map(ToString::to_string).collect();
        let mut database = Self { keeper: None, folder, options, port: free_port() };
        database.boot().await;
        let setup = format!(
            "CREATE DATABASE app;
             CREATE TABLE app.users (id BIGINT UNSIGNED PRIMARY KEY, name VARCHAR(60) NOT NULL,
                                     team INT NOT NULL DEFAULT 1);
             CREATE USER follower@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO follower@'127.0.0.1';
             GRANT SELECT ON app.* TO follower@'127.0.0.1'"
        );
        Conn::new(database.root()).await.unwrap().query_drop(setup).await.unwrap();
        database
    }

    pub async fn boot(&mut self) {
        let folder = self.folder.path();
        let log = folder.join("server.log");
        let keeper = Command::new("sh")
            .args(["-c", KEEPER, "sh"])
            .arg(server())
            .args(placed_in(folder))
            .args(SMALL)
            .arg(format!("--socket={}/socket", folder.display()))
            .arg(format!("--pid-file={}/pid", folder.display()))
            .arg(format!("--log-error={}", log.display()))
            .arg(format!("--port={}", self.port))
            .args(["--bind-address=127.0.0.1", "--skip-name-resolve", "--loose-mysqlx=OFF"])
            .args(["--log-bin=log", "--binlog-format=ROW"])
            .args(&self.options)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        self.keeper = Some(keeper.unwrap());
        let began = Instant::now();
        while Conn::new(self.root()).await.is_err() {
            let log = fs::read_to_string(&log).unwrap_or_default();
            assert!(began.elapsed().as_secs() < 120, "the database did not start:\n{log}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// As a power cut does, except that written files survive.
    pub fn kill(&mut self) {
        if let Some(mut keeper) = self.keeper.take() {
            keeper.wait().unwrap();
        }
    }

    pub fn is_running(&self) -> bool {
        self.folder.path().join("pid").exists()
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    fn root(&self) -> OptsBuilder {
        let socket = self.socket();
        OptsBuilder::default().socket(socket.to_str()).user(Some("root"))
    }

    pub fn url(&self) -> String {
        url_at(self.port)
    }

    /// A session of the administrator's.
    pub async fn console(&self) -> Conn {
        Conn::new(self.root().db_name(Some("app"))).await.unwrap()
    }

    pub async fn run(&self, sql: &str) {
        let mut console = self.console().await;
        let mut results = console.query_iter(sql).await.unwrap();
        while !results.is_empty() {
            results.for_each(drop).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        }
    }

    pub async fn rows<T: FromRow + Send + 'static>(&self, sql: &str) -> Vec<T> {
        self.console().await.query(sql).await.unwrap()
    }

    /// Adds the users 1 to `count`, named `user 1` and so on.
    pub async fn add_users(&self, count: u64) {
        let mut console = self.console().await;
        for first in (1..=count).step_by(10_000) {
            let ids = first..=count.min(first + 9_999);
            let rows: Vec<_> = ids.map(|id| format!("({id}, 'user {id}')")).collect();
            let insert = format!("INSERT INTO users (id, name) VALUES {}", rows.join(","));
            console.query_drop(insert).await.unwrap();
        }
    }

    pub async fn end_of_log(&self) -> (String, u64) {
        let query = if is_mysql() { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        let status: Row = self.rows(query).await.remove(0);
        (status.get(0).unwrap(), status.get(1).unwrap())
    }
}

pub fn url_at(port: u16) -> String {
    format!("mysql://follower:{PASSWORD}@127.0.0.1:{port}/app")
}

impl Drop for Database {
    fn drop(&mut self) {
        self.kill();
    }
}
