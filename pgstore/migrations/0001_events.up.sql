-- Run in one transaction, with the store's schema first in search_path.

CREATE TABLE IF NOT EXISTS pasttense_formats (part text PRIMARY KEY, version integer NOT NULL);
INSERT INTO pasttense_formats VALUES ('events', 1);

-- The one row that a writer locks until it commits. No append updates it.
CREATE TABLE pasttense_head (
	one        boolean PRIMARY KEY DEFAULT true CHECK (one),
	store_id   uuid NOT NULL,
	generation bigint NOT NULL DEFAULT 0 -- changes with the list of segments
);
INSERT INTO pasttense_head (store_id) VALUES (gen_random_uuid());

CREATE TABLE pasttense_log (
	position       bigint PRIMARY KEY,
	version        bigint NOT NULL,
	category       text COLLATE "C" NOT NULL,
	stream_id      text COLLATE "C" NOT NULL,
	type           text COLLATE "C" NOT NULL,
	record         bytea NOT NULL, -- read it through the view pasttense_events
	large_metadata bytea NOT NULL, -- both empty, unless they do not fit the record
	large_data     bytea NOT NULL,
	UNIQUE (category, stream_id, version)
) WITH (toast_tuple_target = 8160);
-- Nothing is compressed, since every other writer would wait for that.
ALTER TABLE pasttense_log ALTER large_metadata SET STORAGE EXTERNAL, ALTER large_data SET STORAGE EXTERNAL;

CREATE TABLE pasttense_keys (
	version   bigint NOT NULL,
	position  bigint NOT NULL,
	category  text COLLATE "C",
	stream_id text COLLATE "C",
	key       text COLLATE "C",
	digest    bytea NOT NULL,
	PRIMARY KEY (category, stream_id, key)
);

-- Proof that a Transact has committed, for a client that lost its connection.
CREATE TABLE pasttense_receipts (
	id   uuid PRIMARY KEY,
	time timestamptz NOT NULL
);
CREATE INDEX pasttense_receipts_by_time ON pasttense_receipts (time);

CREATE TABLE pasttense_segments (
	serial      bigint PRIMARY KEY,
	claim       bigint NOT NULL, -- events are removed only while it is 0
	discarded   boolean NOT NULL,
	description text NOT NULL
);

CREATE TABLE pasttense_marks (
	first     bigint NOT NULL,
	last      bigint NOT NULL,
	version   bigint NOT NULL,
	event_id  uuid NOT NULL,
	category  text COLLATE "C",
	stream_id text COLLATE "C",
	PRIMARY KEY (category, stream_id)
);

CREATE TABLE pasttense_snapshots (
	serial    bigint GENERATED ALWAYS AS IDENTITY,
	version   bigint NOT NULL,
	event_id  uuid NOT NULL,
	category  text COLLATE "C",
	stream_id text COLLATE "C",
	revision  text COLLATE "C",
	data      bytea NOT NULL,
	PRIMARY KEY (category, stream_id, revision)
);

-- Data as text, or in hexadecimal if it is not UTF-8.
CREATE FUNCTION pasttense_text(data bytea) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN convert_from(data, 'UTF8');
EXCEPTION WHEN character_not_in_repertoire THEN
	RETURN E'\\x' || encode(data, 'hex');
END
$$;

-- Metadata is key, 0xFE, value, 0xFF, key and so on.
CREATE FUNCTION pasttense_pairs(metadata bytea) RETURNS TABLE (key bytea, value bytea) LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	pair bytea;
BEGIN
	WHILE length(metadata) > 0 LOOP
		pair := substr(metadata, 1, position(decode('ff', 'hex') IN metadata || decode('ff', 'hex')) - 1);
		metadata := substr(metadata, length(pair) + 2);
		key := substr(pair, 1, position(decode('fe', 'hex') IN pair) - 1);
		value := substr(pair, length(key) + 2);
		RETURN NEXT;
	END LOOP;
END
$$;

CREATE VIEW pasttense_events AS
SELECT position, category, stream_id, version, type,
	(timestamp '0001-01-01' + micros / 86400000000 * interval '1 day' + micros % 86400000000 * interval '1 microsecond')
		AT TIME ZONE 'UTC' AS time,
	encode(substr(record, 4, 16), 'hex')::uuid AS id,
	(SELECT coalesce(jsonb_object_agg(pasttense_text(key), pasttense_text(value)), '{}')
		FROM pasttense_pairs(substr(record, body, metadata_size) || large_metadata)) AS metadata,
	pasttense_text(substr(record, body + metadata_size, sizes & 4095) || large_data) AS data
FROM pasttense_log,
	LATERAL (SELECT
		('x' || encode(substr(record, 20, 8), 'hex'))::bit(64)::bigint AS micros,
		('x' || encode(substr(record, 39, 3), 'hex'))::bit(24)::integer AS sizes,
		42 + coalesce(nullif(get_byte(record, 37), 0), 16) AS body
	) AS header,
	LATERAL (SELECT (sizes >> 12) % 4095 AS metadata_size) AS inline;
