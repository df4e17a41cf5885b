CREATE TABLE IF NOT EXISTS users (
    id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
    -- Compared byte for byte, so that a user has one URL by name.
    name VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin NOT NULL UNIQUE,
    bio VARCHAR(200) CHARACTER SET utf8mb4 NOT NULL DEFAULT '',
    -- Argon2id. Without one, the user can be changed only from the console.
    password_hash VARCHAR(255)
)
