import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import org.apache.derby.tools.ij;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.TUGIBasedProcessor;
import org.apache.hadoop.hive.metastore.conf.MetastoreConf;
import org.apache.hadoop.hive.metastore.security.TUGIContainingTransport;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/**
 * Serves the Hive Metastore's own handler on one address; version 3's launcher listens on all of
 * them. No background task runs, so a lock that is left behind stays for a test to find.
 *
 * <p>Arguments: host, port, version and the Derby schema. Settings are system properties.
 */
public class Launcher {
  public static void main(String[] arguments) throws Exception {
    Configuration conf = MetastoreConf.newMetastoreConf();
    String database = MetastoreConf.getVar(conf, MetastoreConf.ConfVars.CONNECT_URL_KEY);
    try (Connection connection = DriverManager.getConnection(database)) {
      var schema = Files.newInputStream(Path.of(arguments[3]));
      var log = Files.newOutputStream(Path.of("schema.log"));
      if (ij.runScript(connection, schema, "UTF-8", log, "UTF-8") != 0) {
        throw new IllegalStateException("Derby refused the schema: see schema.log");
      }
    }

    // Version 4 moved both classes.
    boolean old = arguments[2].startsWith("3.");
    Object handler =
        load(old ? "HiveMetaStore$HMSHandler" : "HMSHandler")
            .getConstructor(String.class, Configuration.class)
            .newInstance("metastore", conf);
    Object retrying =
        load(old ? "RetryingHMSHandler" : "HMSHandlerProxyFactory")
            .getMethod("getProxy", Configuration.class, IHMSHandler.class, boolean.class)
            .invoke(null, conf, handler, false);

    var processor = new TUGIBasedProcessor<>((IHMSHandler) retrying);
    var address = new InetSocketAddress(arguments[0], Integer.parseInt(arguments[1]));
    var settings = new TThreadPoolServer.Args(new TServerSocket(address));
    settings.processor(processor).transportFactory(new TUGIContainingTransport.Factory());
    new TThreadPoolServer(settings).serve();
  }

  private static Class<?> load(String name) throws ClassNotFoundException {
    return Class.forName("org.apache.hadoop.hive.metastore." + name);
  }
}
