-- Run in one transaction, with the ledger's schema first in search_path.

CREATE TABLE IF NOT EXISTS pasttense_formats (part text PRIMARY KEY, version integer NOT NULL);
INSERT INTO pasttense_formats VALUES ('ledger', 1);

CREATE TABLE pasttense_ledger (
	name     text COLLATE "C" PRIMARY KEY,
	position bigint NOT NULL,
	event_id uuid NOT NULL,
	notes    text NOT NULL
);

CREATE TABLE pasttense_parked (
	name      text COLLATE "C",
	position  bigint,
	category  text COLLATE "C" NOT NULL,
	stream_id text COLLATE "C" NOT NULL,
	reason    text NOT NULL,
	PRIMARY KEY (name, position)
);
CREATE INDEX pasttense_parked_by_stream ON pasttense_parked (name, category, stream_id, position);
