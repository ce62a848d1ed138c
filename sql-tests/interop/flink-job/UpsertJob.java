import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.util.ratelimit.RateLimiterStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.flink.CatalogLoader;
import org.apache.iceberg.flink.TableLoader;
import org.apache.iceberg.flink.sink.FlinkSink;

/**
 * Upserts into a table of (id, a, b, step) from a Flink mini-cluster, with a commit every second.
 *
 * <p>Arguments: the warehouse, the table, the number of keys, and a folder for the last savepoint.
 * Once standard input ends, it commits what is left and prints the number of steps. It does not
 * restart, so any commit that fails ends it with status 1.
 */
public class UpsertJob {
  private static final String LOOPBACK = "127.0.0.1";
  private static final int STEPS_PER_SECOND = 200;
  private static final AtomicLong STEPS = new AtomicLong();

  /** test_flink.py has the same steps. A few hot keys give position deletes too. */
  private record Changes(long keys) implements FlatMapFunction<Long, RowData> {
    @Override
    public void flatMap(Long step, Collector<RowData> out) {
      if (step % 5 == 0) {
        out.collect(row(RowKind.DELETE, step * 31 % keys, step));
      }
      out.collect(row(RowKind.UPDATE_AFTER, step % 3 == 0 ? step % 7 : step * 7919 % keys, step));
      STEPS.set(step + 1);
    }

    private static RowData row(RowKind kind, long id, long step) {
      return GenericRowData.ofKind(kind, id, step * 13 % 101, step * 17 % 103, step);
    }
  }

  public static void main(String[] arguments) throws Exception {
    var environment = StreamExecutionEnvironment.createLocalEnvironment(1, configuration());
    environment.enableCheckpointing(1000);
    var source =
        new DataGeneratorSource<Long>(
            step -> step, Long.MAX_VALUE, RateLimiterStrategy.perSecond(STEPS_PER_SECOND), Types.LONG);
    var changes =
        environment
            .fromSource(source, WatermarkStrategy.noWatermarks(), "steps")
            .flatMap(new Changes(Long.parseLong(arguments[2])));
    FlinkSink.forRowData(changes).tableLoader(loader(arguments[0], arguments[1])).upsert(true).append();

    JobClient job = environment.executeAsync();
    job.getJobExecutionResult()
        .exceptionally(
            failure -> {
              failure.printStackTrace();
              Runtime.getRuntime().halt(1);
              return null;
            });
    System.in.readAllBytes();
    job.stopWithSavepoint(true, arguments[3], SavepointFormatType.CANONICAL).get();
    System.out.println(STEPS.get());
    System.exit(0);
  }

  private static Configuration configuration() {
    var configuration = new Configuration();
    for (String key :
        new String[] {
          "rest.address", "rest.bind-address", "jobmanager.rpc.address", "jobmanager.bind-host",
          "taskmanager.host", "taskmanager.bind-host"
        }) {
      configuration.setString(key, LOOPBACK);
    }
    configuration.setString("rest.bind-port", "0");
    configuration.setString("restart-strategy.type", "none");
    configuration.setString("security.delegation.tokens.enabled", "false");
    return configuration;
  }

  private static TableLoader loader(String warehouse, String table) {
    Map<String, String> properties =
        Map.of(
            "uri", "jdbc:sqlite:" + warehouse + "/catalog.db",
            "warehouse", "file://" + warehouse,
            "jdbc.schema-version", "V1",
            "jdbc.busy_timeout", "60000",
            "io-impl", "org.apache.iceberg.hadoop.HadoopFileIO");
    var hadoop = new org.apache.hadoop.conf.Configuration();
    var catalog = CatalogLoader.custom("default", properties, hadoop, "org.apache.iceberg.jdbc.JdbcCatalog");
    return TableLoader.fromCatalog(catalog, TableIdentifier.parse(table));
  }
}
