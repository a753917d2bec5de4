-- Run in one transaction, with the key store's schema first in search_path.

CREATE TABLE IF NOT EXISTS pasttense_formats (part text PRIMARY KEY, version integer NOT NULL);
INSERT INTO pasttense_formats VALUES ('keys', 1);

CREATE TABLE pasttense_secrets (
	name   text COLLATE "C" PRIMARY KEY,
	secret bytea -- NULL once destroyed
);
-- Otherwise ANALYZE would copy a sample of the secrets into pg_statistic.
ALTER TABLE pasttense_secrets ALTER secret SET STATISTICS 0;
