PRAGMA application_id = 1297568596;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE boots (
    node TEXT NOT NULL,
    boot TEXT NOT NULL,
    first_uptime REAL NOT NULL,
    first_time REAL NOT NULL,
    stored INTEGER NOT NULL,
    decided INTEGER NOT NULL,
    errors INTEGER NOT NULL,
    missed INTEGER NOT NULL,
    missed_time REAL NOT NULL,
    last_time REAL NOT NULL,
    UNIQUE (node, boot)
);
INSERT INTO "boots" VALUES('22d7aabf5839e019','b453465a',0.0,1.7991044130068335533e+09,2,2,0,0,0.0,1.79910441300926065449e+09);
CREATE TABLE brokers (broker TEXT PRIMARY KEY, published INTEGER NOT NULL);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time TEXT NOT NULL,
    node TEXT NOT NULL,
    boot TEXT,
    sequence INTEGER,
    design TEXT,
    hash TEXT,
    sample INTEGER,
    fields TEXT NOT NULL,
    decision TEXT,
    event TEXT,
    UNIQUE (node, boot, sequence)
);
INSERT INTO "events" VALUES(1,'2027-01-04T23:13:33.008Z','22d7aabf5839e019','b453465a',1,'alarm_v1','36facf58',309,'{"decision": "alarm"}','alarm',NULL);
INSERT INTO "events" VALUES(2,'2027-01-04T23:13:33.009Z','22d7aabf5839e019','b453465a',2,'alarm_v1','36facf58',614,'{"decision": "clear"}','clear',NULL);
CREATE TABLE nodes (
    node TEXT PRIMARY KEY,
    port TEXT NOT NULL,
    heard REAL NOT NULL,
    quiet INTEGER NOT NULL,
    designs TEXT NOT NULL
);
INSERT INTO "nodes" VALUES('22d7aabf5839e019','/dev/ttyACM0',1.79910441340081095696e+09,0,'["alarm_v1"]');
CREATE INDEX events_by_time ON events (time);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',2);
COMMIT;
