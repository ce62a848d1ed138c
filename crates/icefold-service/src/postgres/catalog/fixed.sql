-- What is the same for every session. Names that begin with an underscore serve the functions, and no client sees them.
-- Their columns do too, so that they never capture a name in a function's argument.

CREATE TABLE _session (_database TEXT, _schema TEXT, _version TEXT, _zone TEXT);

INSERT INTO pg_namespace (oid, nspname, nspowner) VALUES (11, 'pg_catalog', 10);
INSERT INTO pg_roles (oid, rolname, rolinherit, rolcanlogin, rolconnlimit) VALUES (10, 'icefold', 1, 1, -1);
INSERT INTO pg_am (oid, amname, amtype) VALUES (2, 'iceberg', 't');
INSERT INTO pg_tablespace (oid, spcname, spcowner) VALUES (1663, 'pg_default', 10);

CREATE TABLE _types (_oid INTEGER PRIMARY KEY, _name TEXT, _sql TEXT, _length INTEGER, _category TEXT, _input TEXT);
INSERT INTO _types VALUES
    (16, 'bool', 'boolean', 1, 'B', 'boolin'),
    (17, 'bytea', 'bytea', -1, 'U', 'byteain'),
    (19, 'name', 'name', 64, 'S', 'namein'),
    (20, 'int8', 'bigint', 8, 'N', 'int8in'),
    (21, 'int2', 'smallint', 2, 'N', 'int2in'),
    (23, 'int4', 'integer', 4, 'N', 'int4in'),
    (25, 'text', 'text', -1, 'S', 'textin'),
    (26, 'oid', 'oid', 4, 'N', 'oidin'),
    (114, 'json', 'json', -1, 'U', 'json_in'),
    (700, 'float4', 'real', 4, 'N', 'float4in'),
    (701, 'float8', 'double precision', 8, 'N', 'float8in'),
    (1043, 'varchar', 'character varying', -1, 'S', 'varcharin'),
    (1082, 'date', 'date', 4, 'D', 'date_in'),
    (1083, 'time', 'time without time zone', 8, 'D', 'time_in'),
    (1114, 'timestamp', 'timestamp without time zone', 8, 'D', 'timestamp_in'),
    (1184, 'timestamptz', 'timestamp with time zone', 8, 'D', 'timestamptz_in'),
    (1186, 'interval', 'interval', 16, 'T', 'interval_in'),
    (1700, 'numeric', 'numeric', -1, 'N', 'numeric_in');
INSERT INTO pg_type (
    oid, typname, typnamespace, typowner, typlen, typtype, typcategory, typisdefined, typdelim, typinput, typtypmod,
    typstorage
)
SELECT _oid, _name, 11, 10, _length, 'b', _category, 1, ',', _input, -1, 'p' FROM _types;

-- Those of Icefold's that the SQL standard lacks.
CREATE TABLE _keywords (word TEXT);
INSERT INTO _keywords VALUES ('binpack'), ('hilbert'), ('optimize'), ('reorg'), ('tblproperties'), ('vacuum'), ('zorder');

CREATE INDEX _class_by_oid ON pg_class (oid);
CREATE INDEX _attributes_by_table ON pg_attribute (attrelid);
CREATE INDEX _description_by_table ON pg_description (objoid);

CREATE VIEW _namespaces AS SELECT oid AS _oid, nspname AS _name FROM pg_namespace;
CREATE VIEW _comments AS SELECT objoid AS _oid, objsubid AS _column, description AS _text FROM pg_description;
CREATE VIEW _classes AS
    SELECT c.oid AS _oid, relname AS _name, nspname AS _namespace, nspname = (SELECT _schema FROM _session) AS _is_visible,
        iif(relname REGEXP '^[a-z_][a-z0-9_]*$', relname, '"' || replace(relname, '"', '""') || '"') AS _quoted,
        iif(nspname REGEXP '^[a-z_][a-z0-9_]*$', nspname, '"' || replace(nspname, '"', '""') || '"') AS _quoted_namespace
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace;
-- The catalog's own tables are not listed, and clients still name these.
CREATE TABLE _own_classes (_oid INTEGER, _name TEXT);
INSERT INTO _own_classes VALUES
    (1213, 'pg_tablespace'), (1247, 'pg_type'), (1249, 'pg_attribute'), (1255, 'pg_proc'), (1259, 'pg_class'),
    (1260, 'pg_authid'), (1262, 'pg_database'), (2604, 'pg_attrdef'), (2606, 'pg_constraint'), (2615, 'pg_namespace'),
    (2618, 'pg_rewrite'), (2620, 'pg_trigger'), (3079, 'pg_extension');
-- What a query may choose tables by, before their columns are known.
CREATE VIEW _listed AS
    SELECT c.oid AS oid, c.oid AS attrelid, relname, relnamespace, relkind, nspname
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace;

CREATE VIEW pg_tables AS
    SELECT nspname AS schemaname, relname AS tablename, 'icefold' AS tableowner, NULL AS tablespace,
        relhasindex AS hasindexes, relhasrules AS hasrules, relhastriggers AS hastriggers, relrowsecurity AS rowsecurity
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r';
CREATE VIEW pg_views AS
    SELECT nspname AS schemaname, relname AS viewname, 'icefold' AS viewowner, NULL AS definition
    FROM _listed WHERE relkind = 'v';
CREATE VIEW pg_settings (name, setting) AS VALUES
    ('client_encoding', 'UTF8'),
    ('DateStyle', 'ISO, YMD'),
    ('integer_datetimes', 'on'),
    ('max_identifier_length', '255'),
    ('max_index_keys', '32'),
    ('default_table_access_method', 'iceberg'),
    ('default_transaction_isolation', 'read committed'),
    ('search_path', (SELECT _schema FROM _session)),
    ('server_encoding', 'UTF8'),
    ('server_version', (SELECT _version FROM _session)),
    ('server_version_num', '160000'),
    ('standard_conforming_strings', 'on'),
    ('TimeZone', (SELECT _zone FROM _session)),
    ('transaction_isolation', 'read committed');
CREATE VIEW _settings AS SELECT lower(name) AS _name, setting AS _value FROM pg_settings;
