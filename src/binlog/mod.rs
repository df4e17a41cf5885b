//! Follows a MySQL or MariaDB binlog.
