//! The settings of Iceberg 1.11 for Java and Spark, PyIceberg 0.12, the PostgreSQL drivers, Athena and Icefold.

use super::Class::{self, Harmless, Obeyed};
use super::Scope::{self, Azure, Catalog, Gcs, Hdfs, Postgres, Rest, S3, Spark, Sql, Table};
use super::Work::{self, Any, Delete, Set, Write};

const fn refused(before: Work, unless: &'static [&'static str], advice: &'static str) -> Class {
    Class::Refused { before, unless, advice }
}

const PLAIN_FILE_IO: &[&str] = &[
    "ResolvingFileIO",
    "HadoopFileIO",
    "S3FileIO",
    "GCSFileIO",
    "ADLSFileIO",
    "OSSFileIO",
    "EcsFileIO",
    "PyArrowFileIO",
    "FsspecFileIO",
];

/// Names are separated by spaces, and one that ends in `*` stands for all that begin so. The longest match counts.
#[rustfmt::skip]
pub(super) const SETTINGS: &[(Scope, Class, &str)] = &[
    (Catalog, Obeyed, "type catalog-impl py-catalog-impl uri warehouse table-default.* table-override.*
        unique-table-location ssl.cabundle cleanup.ignore-unreadable-tables"),
    // Caches, labels and the other program's own process.
    (Catalog, Harmless, "cache-enabled cache.* io.manifest.* io.manifest-* clients client.pool.* client-pool-cache-keys
        app-id app-name user metrics-reporter-impl max-workers legacy-current-snapshot-id botocore_session
        downcast-ns-timestamp-to-us-on-write"),
    // Views, encrypted tables, and the catalogs and stores that are refused by their type or scheme.
    (Catalog, Harmless, "view-default.* view-override.* encryption.kms-type encryption.kms-impl kms.* azure.keyvault.*
        lock-impl lock.* dynamodb.* lakeformation.* gcp.bigquery.* hf.* hadoop.*"),
    (Catalog, Obeyed, "iceberg.engine.hive.lock-enabled hadoop.iceberg.engine.hive.lock-enabled
        ugi hive.connect-timeout hive.request-timeout glue.id glue.endpoint glue.region glue.skip-archive
        glue.access-key-id glue.secret-access-key glue.session-token glue.profile-name glue.role-arn
        glue.role-session-name glue.connect-timeout glue.request-timeout"),
    (Catalog, Harmless, "hive.* list-all-tables glue.max-retries glue.retry-mode glue.skip-name-validation
        glue.account-id"),
    (Catalog, refused(Any, &["false"], "Icefold speaks plain Thrift to a Metastore; put its REST endpoint or a proxy between"),
        "hive.kerberos-authentication hive.metastore.sasl.enabled hive.metastore.use.SSL
        hadoop.hive.metastore.sasl.enabled hadoop.hive.metastore.use.SSL"),
    (Catalog, refused(Any, &["hive"], "only a Metastore's own catalog, hive, can be used"),
        "metastore.catalog.default hadoop.metastore.catalog.default"),
    (Catalog, refused(Any, &["false"], "use Glue's REST endpoint, which vends Lake Formation's credentials"),
        "glue.lakeformation-enabled"),
    (Catalog, refused(Write, PLAIN_FILE_IO, "such a class may encrypt or move files; if it does neither, remove it"),
        "io-impl py-io-impl"),

    (Rest, Obeyed, "prefix token credential oauth2-server-uri scope audience resource header.* auth.type rest.auth.type
        auth.basic.* rest.auth.basic.* auth.oauth2.* rest.auth.oauth2.* rest.sigv4-enabled rest.signing-name
        rest.signing-region rest.access-key-id rest.secret-access-key rest.session-token rest.profile-name
        rest.role-arn rest.role-session-name rest.region ssl.client.cert ssl.client.key rest.proxy-uri
        rest.client.proxy.* rest.connect-timeout rest.request-timeout rest-page-size namespace-separator
        rest-metrics-reporting-enabled"),
    // Tuning, and when to renew a token.
    (Rest, Harmless, "rest.client.* rest.sigv4.max-retries rest-table-cache.* rest-scan-planning.* rest-scan-plan-id
        view-endpoints-supported snapshot-loading-mode token-expires-in-ms token-refresh-enabled token-exchange-enabled
        auth.session-timeout-ms idempotency-key-lifetime rest-table-scan-enabled rest-data-commit-enabled nessie.*"),
    // Scopes other than the default ones are refused at the sign-in.
    (Rest, Obeyed, "auth.google.credentials_path auth.google.credentials-path auth.google.scopes
        gcp.auth.credentials-path gcp.auth.credentials-json gcp.auth.scopes auth.entra.scopes
        auth.entra.managed_identity_client_id auth.entra.managed-identity-client-id"),
    (Rest, refused(Any, &[], "name a credentials file in auth.google.credentials_path, or give a token"),
        "gcp.auth.* auth.google.*"),
    (Rest, refused(Any, &[], "use the AZURE_* variables or auth.entra.managed_identity_client_id, or give a token"),
        "auth.entra.*"),
    // For kinds of `auth.type` that are refused.
    (Rest, Harmless, "auth.custom.* auth.manager"),
    (Rest, refused(Any, &[], "use auth.type oauth2, basic, google or entra, or a token"), "auth.impl"),
    (Rest, refused(Any, &["oauth2"], "a signed request carries a token if there is one, and nothing else"),
        "rest.auth.sigv4.delegate-auth-type"),
    (Rest, refused(Any, &[], "use ssl.cabundle, ssl.client.cert and ssl.client.key"), "rest.client.tls.*"),
    // A table's own answer may switch it off again, so it is judged with each table.
    (Rest, Obeyed, "scan-planning-mode"),

    // What follows `jdbc.` is a parameter of the connection, and is judged as one.
    (Sql, Obeyed, "jdbc.* init_catalog_tables jdbc.init-catalog-tables"),
    // A namespace other than `default` must exist anyway.
    (Sql, Harmless, "echo pool_pre_ping schema_version jdbc.schema-version jdbc.strict-mode retryable_status_codes"),

    (Postgres, Obeyed, "user password host hostaddr port dbname options currentSchema ssl useSSL requiressl sslmode
        sslrootcert sslcert sslkey"),
    (Postgres, refused(Any, &["LibPQFactory", "DefaultJavaSSLFactory", "NonValidatingFactory"],
        "use sslmode and sslrootcert"), "sslfactory"),
    (Postgres, refused(Any, &[], "use sslmode, sslrootcert, and an unencrypted sslcert and sslkey in PEM form"),
        "sslpassword sslpasswordcallback sslhostnameverifier sslfactoryarg sslcrl sslcrldir"),
    (Postgres, refused(Any, &["prefer", "disable"], "remove it, and use sslmode=verify-full"),
        "channelBinding channel_binding"),
    (Postgres, refused(Any, &["prefer", "disable", "allow"], "remove it, and use sslmode=verify-full"),
        "gssEncMode sslcertmode"),
    (Postgres, refused(Any, &["TLSv1", "1", "2"], "remove it, and have the server require that version"),
        "ssl_min_protocol_version"),
    (Postgres, refused(Any, &[], "give the host, user and password in the uri"),
        "socketFactory authenticationPluginClassName service passfile requirepeer require_auth replication"),
    (Postgres, refused(Any, &["any", "primary", "master", "read-write"], "name the primary server in the uri"),
        "targetServerType target_session_attrs"),
    (Postgres, refused(Any, &["false"], "sign in as a user who may only read"), "readOnly"),

    (S3, Obeyed, "s3.access-key-id s3.secret-access-key s3.session-token s3.session-token-expires-at-ms s3.profile-name
        s3.role-arn s3.role-session-name s3.region client.access-key-id client.secret-access-key client.session-token
        client.profile-name client.role-arn client.role-session-name client.region client.assume-role.arn
        client.assume-role.region client.assume-role.external-id client.assume-role.session-name
        client.assume-role.timeout-sec client.assume-role.tags.* s3.resolve-region s3.endpoint s3.path-style-access
        s3.force-virtual-addressing s3.anonymous s3.sse.type s3.sse.key s3.server-side-encryption s3.sse-kms-key-id
        s3.proxy-uri http-client.proxy-endpoint s3.connect-timeout s3.request-timeout s3.write.tags.*
        s3.write.storage-class s3.checksum-enabled s3.delete-enabled"),
    // Remote signing, for where there is no key to sign with.
    (S3, Obeyed, "s3.signer s3.remote-signing-enabled s3.signer.uri s3.signer.endpoint signer.uri signer.endpoint"),
    // Tuning, other roads to the same bucket, and renewal, which loading the table again does.
    (S3, Harmless, "s3.multipart.* s3.staging-dir s3.retry.* s3.retry-strategy-impl s3.crt.* s3.analytics-accelerator.*
        s3.delete.batch-size s3.delete.num-threads s3.preload-client-enabled s3.chunked-encoding-enabled
        s3.directory-bucket.* client.legacy-md5-plugin-enabled http-client.* s3.acceleration-enabled
        s3.dualstack-enabled s3.cross-region-access-enabled s3.use-arn-region-enabled s3.sse.md5
        client.refresh-credentials-endpoint client.refresh-credentials-enabled credentials.uri"),
    // Without effect unless a refused setting is on, or in Java's Glue catalog.
    (S3, Harmless, "s3.signer.* signer.* s3.access-grants.fallback-to-iam client.credentials-provider.*
        s3.write.table-tag-enabled s3.write.namespace-tag-enabled"),
    (S3, refused(Any, &["DefaultAwsClientFactory", "AssumeRoleAwsClientFactory", "DefaultS3FileIOAwsClientFactory"],
        "use keys, a profile, client.assume-role.arn or vended credentials"), "client.factory s3.client-factory-impl"),
    (S3, refused(Any, &["DefaultCredentialsProvider", "VendedCredentialsProvider"],
        "use keys, s3.profile-name, client.assume-role.arn or AWS's standard chain"), "client.credentials-provider"),
    (S3, refused(Any, &["false"], "use keys, a role or vended credentials"), "s3.access-grants.enabled"),
    (S3, refused(Any, &[], "remove it, and reach the bucket itself"), "s3.access-points.*"),
    (S3, refused(Any, &[], "use the s3.* properties"),
        "hadoop.fs.s3a.access.key hadoop.fs.s3a.secret.key hadoop.fs.s3a.session.token hadoop.fs.s3a.endpoint*
        hadoop.fs.s3a.aws.credentials.provider hadoop.fs.s3a.assumed.role.* hadoop.fs.s3a.encryption.*
        hadoop.fs.s3a.server-side-encryption* hadoop.fs.s3a.acl.* hadoop.fs.s3a.bucket.*"),
    (S3, refused(Write, &["private"], "grant access by the bucket's policy and object ownership"), "s3.acl"),
    (S3, refused(Delete, &[], "remove it, or clean up with an engine that tags"), "s3.delete.tags.*"),

    (Gcs, Obeyed, "gcs.oauth2.token gcs.oauth2.token-expires-at gcs.service.host gcs.endpoint gcs.no-auth"),
    // Tuning, renewal, the making of buckets, and the details of an impersonation.
    (Gcs, Harmless, "gcs.channel.* gcs.delete.batch-size gcs.analytics-core.* gcs.client-lib-token gcs.consistency
        gcs.cache-timeout gcs.version-aware gcs.project-id gcs.default-bucket-location gcs.oauth2.refresh-credentials-*
        gcs.impersonate.*"),
    (Gcs, refused(Any, &[], "remove it, and give that account's token as gcs.oauth2.token"),
        "gcs.impersonate.service-account"),
    (Gcs, refused(Write, &[], "use the bucket's default key"), "gcs.encryption-key"),
    (Gcs, refused(Any, &[], "files under a customer's key cannot be read"), "gcs.decryption-key"),
    (Gcs, refused(Any, &["false"], "buckets that bill the requester cannot be used"),
        "gcs.requester-pays gcs.user-project"),
    (Gcs, refused(Write, &["full_control", "read_write"], "remove it to write"), "gcs.access"),
    (Gcs, refused(Any, &["{}"], "for a proxy, use s3.proxy-uri"), "gcs.session-kwargs"),
    (Gcs, refused(Any, &[], "use the gcs.* properties"), "hadoop.fs.gs.auth.* hadoop.fs.gs.encryption.*"),

    (Azure, Obeyed, "adls.sas-token adls.sas-token.* adls.sas-token-expires-at-ms.* adls.account-name adls.account-key
        adls.account-host adls.auth.shared-key.account.name adls.auth.shared-key.account.key adls.token adls.client-id
        adls.client-secret adls.tenant-id adls.connection-string adls.connection-string.* adls.blob-storage-authority
        adls.blob-storage-scheme adls.dfs-storage-authority adls.anon"),
    (Azure, Harmless, "adls.read.block-size-bytes adls.write.block-size-bytes adls.refresh-credentials-*
        adls.token-credential-provider.* adls.dfs-storage-scheme"),
    (Azure, refused(Any, &["DefaultTokenCredentialProvider"], "use adls.sas-token, adls.account-key or adls.token"),
        "adls.credential adls.token-credential-provider"),
    (Azure, refused(Any, &[], "use the adls.* properties"), "adlfs.* hadoop.fs.azure.account.* hadoop.fs.azure.sas.*"),

    (Hdfs, Obeyed, "hdfs.host hdfs.port"),
    (Hdfs, refused(Any, &[], "set the variable HADOOP_USER_NAME"), "hdfs.user"),
    (Hdfs, refused(Any, &[], "set the variable KRB5CCNAME"), "hdfs.kerberos_ticket hdfs.kerberos-ticket"),

    (Table, Obeyed, "icefold.auto-optimize icefold.auto-optimize.min-small-files icefold.auto-optimize.small-file-size
        icefold.auto-optimize.delete-ratio icefold.auto-optimize.max-delete-files
        icefold.auto-optimize.min-clustering-gain icefold.auto-optimize.max-manifests
        icefold.auto-optimize.max-bytes-per-run icefold.auto-expire icefold.auto-expire.interval-ms
        icefold.auto-remove-orphans icefold.auto-remove-orphans.interval-ms icefold.expire.max-checkpoint-age-ms
        icefold.delete-imported-files icefold.cluster-by.field-ids icefold.cluster-by.curve icefold.cluster-by.auto
        icefold.workload icefold.changes.* icefold.changes-witness.* icefold.imported.*"),
    (Table, Obeyed, "format-version gc.enabled history.expire.max-snapshot-age-ms history.expire.min-snapshots-to-keep
        history.expire.max-ref-age-ms commit.retry.* commit.status-check.* commit.manifest.*
        commit.manifest-merge.enabled schema.name-mapping.default write.data.path write.metadata.*
        write.folder-storage.path write.object-storage.* write.target-file-size-bytes write.delete.mode
        write.delete.isolation-level write.update.mode write.update.isolation-level write.merge.mode
        write.merge.isolation-level write.wap.enabled write.delete.granularity write.delete.target-file-size-bytes
        write.delete.parquet.compression-* write.manifest.compression-codec write.parquet.* parquet.enable.dictionary
        s3.sse.type s3.sse.key s3.server-side-encryption s3.sse-kms-key-id s3.delete-enabled
        vacuum_min_snapshots_to_keep vacuum_max_snapshot_age_seconds vacuum_max_metadata_files_to_keep
        engine.hive.enabled engine.hive.lock-enabled"),
    // Anything but Parquet in the clear is refused by the writer, with the format's name.
    (Table, Obeyed, "write.format.default write.delete.format.default encryption.key-id"),
    // Tuning, and what is for statements or formats that are refused.
    (Table, Harmless, "read.* write.spark.* write.distribution-mode write.delete.distribution-mode
        write.parquet.row-group-check-* write.parquet.shred-variants write.parquet.variant-inference-buffer-size
        write.delete.parquet.* write.manifest.compression-level write.summary.partition-limit identifier-fields.rely
        write.avro.* write.orc.* write.delete.avro.* write.delete.orc.* write.update.* write.merge.*
        write.manifest-lists.enabled compatibility.* encryption.data-key-length
        write.upsert.enabled format optimize_rewrite_* write_compression compression_level
        write_target_data_file_size_bytes write_data_path_enabled"),
    // Whoever can alter a table must not be able to send requests elsewhere, so only the catalog says where a store is.
    (Table, Harmless, "s3.* client.* gcs.* adls.*"),
    (Table, refused(Write, &[], "a table cannot choose an identity; give it to the catalog, and unset it here"),
        "s3.access-key-id s3.role-arn s3.profile-name client.access-key-id client.role-arn client.profile-name
        gcs.oauth2.token adls.account-key adls.sas-token adls.client-id adls.connection-string"),
    (Table, refused(Write, &[], "unset it, and use write.data.path or write.object-storage.enabled"),
        "write.location-provider.impl"),
    (Table, refused(Write, &["SimpleLocationProvider"], "unset it, and use write.object-storage.enabled"),
        "write.py-location-provider.impl"),
    (Table, refused(Write, &[], "files would be written in the clear"),
        "parquet.encryption.* parquet.crypto.factory.class"),
    (Table, refused(Set, &[], "use CALL system.set_current_snapshot"), "current-snapshot-id cherry-pick-snapshot-id"),
    (Table, refused(Set, &[], "use WRITE ORDERED BY or SET IDENTIFIER FIELDS"), "sort-order identifier-fields"),

    (Spark, Obeyed, "spark.sql.session.timeZone spark.sql.sources.partitionOverwriteMode spark.wap.id
        spark.wap.branch"),
    (Spark, Harmless, "spark.*"),
    // A slip here would publish what was to be held back.
    (Spark, refused(Any, &[], "there are spark.wap.id and spark.wap.branch"), "spark.wap.*"),
    (Spark, refused(Any, &[], "it would not be recorded in any snapshot"), "spark.sql.iceberg.snapshot-property.*"),
    (Spark, refused(Any, &[], "use --conf catalog.NAME.KEY=VALUE, or .pyiceberg.yaml"), "spark.sql.catalog.*"),
    (Spark, refused(Any, &["true"], "the dialect is that of Spark's defaults"), "spark.sql.ansi.enabled spark.sql.groupByOrdinal spark.sql.orderByOrdinal spark.sql.decimalOperations.allowPrecisionLoss"),
    (Spark, refused(Any, &["false"], "the dialect is that of Spark's defaults"), "spark.sql.ansi.doubleQuotedIdentifiers spark.sql.parser.escapedStringLiterals spark.sql.parser.quotedRegexColumnNames spark.sql.legacy.*"),
    (Spark, refused(Any, &["corrected", "exception"], "date patterns are those of Spark 3 and later"), "spark.sql.legacy.timeParserPolicy"),
    (Spark, refused(Any, &["timestamp_ltz"], "write TIMESTAMP_NTZ where that is meant"), "spark.sql.timestampType"),
    (Spark, Harmless, "spark.sql.legacy.parquet.* spark.sql.legacy.avro.*"),
    (Spark, refused(Any, &[], "use USE or --catalog"), "spark.sql.defaultCatalog"),
    (Spark, refused(Any, &[], "give the catalog its s3.*, gcs.* or adls.* properties"), "spark.hadoop.fs.*"),
    (Spark, refused(Any, &[], "say it in the statement"), "spark.datasource.iceberg.*"),
];
