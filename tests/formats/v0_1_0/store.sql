PRAGMA application_id = 1297568596;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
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
INSERT INTO "boots" VALUES('f09b759ceabdd48c','b8ee5390',0.89,1799265701.5926516,54,54,0,0,0.0,1799265703.0138891);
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
INSERT INTO "events" VALUES(1,'2027-01-06T20:01:41.331Z','f09b759ceabdd48c','b8ee5390',1,'test_even','d7808173',64,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(2,'2027-01-06T20:01:41.331Z','f09b759ceabdd48c','b8ee5390',2,'classifier_model','70ba2e5d',64,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(3,'2027-01-06T20:01:41.607Z','f09b759ceabdd48c','b8ee5390',3,'test_even','d7808173',128,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(4,'2027-01-06T20:01:41.607Z','f09b759ceabdd48c','b8ee5390',4,'classifier_model','70ba2e5d',128,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(5,'2027-01-06T20:01:41.670Z','f09b759ceabdd48c','b8ee5390',5,'test_even','d7808173',192,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(6,'2027-01-06T20:01:41.670Z','f09b759ceabdd48c','b8ee5390',6,'classifier_model','70ba2e5d',192,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(7,'2027-01-06T20:01:41.733Z','f09b759ceabdd48c','b8ee5390',7,'test_even','d7808173',256,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(8,'2027-01-06T20:01:41.733Z','f09b759ceabdd48c','b8ee5390',8,'classifier_model','70ba2e5d',256,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(9,'2027-01-06T20:01:41.797Z','f09b759ceabdd48c','b8ee5390',9,'test_even','d7808173',320,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(10,'2027-01-06T20:01:41.797Z','f09b759ceabdd48c','b8ee5390',10,'classifier_model','70ba2e5d',320,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(11,'2027-01-06T20:01:41.861Z','f09b759ceabdd48c','b8ee5390',11,'test_even','d7808173',384,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(12,'2027-01-06T20:01:41.862Z','f09b759ceabdd48c','b8ee5390',12,'classifier_model','70ba2e5d',384,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(13,'2027-01-06T20:01:41.924Z','f09b759ceabdd48c','b8ee5390',13,'test_even','d7808173',448,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(14,'2027-01-06T20:01:41.924Z','f09b759ceabdd48c','b8ee5390',14,'classifier_model','70ba2e5d',448,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(15,'2027-01-06T20:01:41.988Z','f09b759ceabdd48c','b8ee5390',15,'test_even','d7808173',512,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(16,'2027-01-06T20:01:41.989Z','f09b759ceabdd48c','b8ee5390',16,'classifier_model','70ba2e5d',512,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(17,'2027-01-06T20:01:41.993Z','f09b759ceabdd48c','b8ee5390',17,'alarm_even','2d84ea72',515,'{"decision": "alarm"}','alarm',NULL);
INSERT INTO "events" VALUES(18,'2027-01-06T20:01:41.997Z','f09b759ceabdd48c','b8ee5390',18,'monitor','e78933d4',517,'{"decision": "alarm", "direction": "fall", "divergence": 0.034}','alarm',NULL);
INSERT INTO "events" VALUES(19,'2027-01-06T20:01:42.015Z','f09b759ceabdd48c','b8ee5390',19,'front_end_spread','ab8453d5',536,'{"decision": "alarm", "direction": "wider"}','alarm',NULL);
INSERT INTO "events" VALUES(20,'2027-01-06T20:01:42.053Z','f09b759ceabdd48c','b8ee5390',20,'test_even','d7808173',576,'{"decision": "fault"}','fault',NULL);
INSERT INTO "events" VALUES(21,'2027-01-06T20:01:42.053Z','f09b759ceabdd48c','b8ee5390',21,'classifier_model','70ba2e5d',576,'{"decision": "high"}','high',NULL);
INSERT INTO "events" VALUES(22,'2027-01-06T20:01:42.118Z','f09b759ceabdd48c','b8ee5390',22,'test_even','d7808173',640,'{"decision": "fault"}','fault',NULL);
INSERT INTO "events" VALUES(23,'2027-01-06T20:01:42.119Z','f09b759ceabdd48c','b8ee5390',23,'classifier_model','70ba2e5d',640,'{"decision": "high"}','high',NULL);
INSERT INTO "events" VALUES(24,'2027-01-06T20:01:42.185Z','f09b759ceabdd48c','b8ee5390',24,'test_even','d7808173',704,'{"decision": "fault"}','fault',NULL);
INSERT INTO "events" VALUES(25,'2027-01-06T20:01:42.185Z','f09b759ceabdd48c','b8ee5390',25,'classifier_model','70ba2e5d',704,'{"decision": "high"}','high',NULL);
INSERT INTO "events" VALUES(26,'2027-01-06T20:01:42.244Z','f09b759ceabdd48c','b8ee5390',26,'test_even','d7808173',768,'{"decision": "fault"}','fault',NULL);
INSERT INTO "events" VALUES(27,'2027-01-06T20:01:42.244Z','f09b759ceabdd48c','b8ee5390',27,'classifier_model','70ba2e5d',768,'{"decision": "high"}','high',NULL);
INSERT INTO "events" VALUES(28,'2027-01-06T20:01:42.309Z','f09b759ceabdd48c','b8ee5390',28,'test_even','d7808173',832,'{"decision": "fault"}','fault',NULL);
INSERT INTO "events" VALUES(29,'2027-01-06T20:01:42.311Z','f09b759ceabdd48c','b8ee5390',29,'classifier_model','70ba2e5d',832,'{"decision": "high"}','high',NULL);
INSERT INTO "events" VALUES(30,'2027-01-06T20:01:42.373Z','f09b759ceabdd48c','b8ee5390',30,'test_even','d7808173',896,'{"decision": "fault"}','fault',NULL);
INSERT INTO "events" VALUES(31,'2027-01-06T20:01:42.373Z','f09b759ceabdd48c','b8ee5390',31,'classifier_model','70ba2e5d',896,'{"decision": "high"}','high',NULL);
INSERT INTO "events" VALUES(32,'2027-01-06T20:01:42.437Z','f09b759ceabdd48c','b8ee5390',32,'test_even','d7808173',960,'{"decision": "fault"}','fault',NULL);
INSERT INTO "events" VALUES(33,'2027-01-06T20:01:42.437Z','f09b759ceabdd48c','b8ee5390',33,'classifier_model','70ba2e5d',960,'{"decision": "high"}','high',NULL);
INSERT INTO "events" VALUES(34,'2027-01-06T20:01:42.502Z','f09b759ceabdd48c','b8ee5390',34,'test_even','d7808173',1024,'{"decision": "fault"}','fault',NULL);
INSERT INTO "events" VALUES(35,'2027-01-06T20:01:42.502Z','f09b759ceabdd48c','b8ee5390',35,'classifier_model','70ba2e5d',1024,'{"decision": "high"}','high',NULL);
INSERT INTO "events" VALUES(36,'2027-01-06T20:01:42.508Z','f09b759ceabdd48c','b8ee5390',36,'monitor','e78933d4',1029,'{"decision": "clear", "divergence": 0.0}','clear',NULL);
INSERT INTO "events" VALUES(37,'2027-01-06T20:01:42.511Z','f09b759ceabdd48c','b8ee5390',37,'alarm_even','2d84ea72',1031,'{"decision": "clear"}','clear',NULL);
INSERT INTO "events" VALUES(38,'2027-01-06T20:01:42.566Z','f09b759ceabdd48c','b8ee5390',38,'test_even','d7808173',1088,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(39,'2027-01-06T20:01:42.577Z','f09b759ceabdd48c','b8ee5390',39,'classifier_model','70ba2e5d',1088,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(40,'2027-01-06T20:01:42.623Z','f09b759ceabdd48c','b8ee5390',40,'front_end_spread','ab8453d5',1144,'{"decision": "clear"}','clear',NULL);
INSERT INTO "events" VALUES(41,'2027-01-06T20:01:42.629Z','f09b759ceabdd48c','b8ee5390',41,'test_even','d7808173',1152,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(42,'2027-01-06T20:01:42.634Z','f09b759ceabdd48c','b8ee5390',42,'classifier_model','70ba2e5d',1152,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(43,'2027-01-06T20:01:42.692Z','f09b759ceabdd48c','b8ee5390',43,'test_even','d7808173',1216,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(44,'2027-01-06T20:01:42.695Z','f09b759ceabdd48c','b8ee5390',44,'classifier_model','70ba2e5d',1216,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(45,'2027-01-06T20:01:42.759Z','f09b759ceabdd48c','b8ee5390',45,'test_even','d7808173',1280,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(46,'2027-01-06T20:01:42.761Z','f09b759ceabdd48c','b8ee5390',46,'classifier_model','70ba2e5d',1280,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(47,'2027-01-06T20:01:42.820Z','f09b759ceabdd48c','b8ee5390',47,'test_even','d7808173',1344,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(48,'2027-01-06T20:01:42.821Z','f09b759ceabdd48c','b8ee5390',48,'classifier_model','70ba2e5d',1344,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(49,'2027-01-06T20:01:42.886Z','f09b759ceabdd48c','b8ee5390',49,'test_even','d7808173',1408,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(50,'2027-01-06T20:01:42.887Z','f09b759ceabdd48c','b8ee5390',50,'classifier_model','70ba2e5d',1408,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(51,'2027-01-06T20:01:42.948Z','f09b759ceabdd48c','b8ee5390',51,'test_even','d7808173',1472,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(52,'2027-01-06T20:01:42.948Z','f09b759ceabdd48c','b8ee5390',52,'classifier_model','70ba2e5d',1472,'{"decision": "low"}','low',NULL);
INSERT INTO "events" VALUES(53,'2027-01-06T20:01:43.012Z','f09b759ceabdd48c','b8ee5390',53,'test_even','d7808173',1536,'{"decision": "normal"}','normal',NULL);
INSERT INTO "events" VALUES(54,'2027-01-06T20:01:43.014Z','f09b759ceabdd48c','b8ee5390',54,'classifier_model','70ba2e5d',1536,'{"decision": "low"}','low',NULL);
CREATE TABLE nodes (
    node TEXT PRIMARY KEY,
    port TEXT NOT NULL,
    heard REAL NOT NULL,
    quiet INTEGER NOT NULL,
    designs TEXT NOT NULL
);
INSERT INTO "nodes" VALUES('f09b759ceabdd48c','/dev/pts/0',1799265703.2204874,0,'["alarm_even", "front_end_spread", "test_even", "monitor", "classifier_model"]');
CREATE INDEX events_by_time ON events (time);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',54);
COMMIT;
