import com.sun.net.httpserver.HttpServer;
import java.io.File;
import java.net.InetSocketAddress;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;

/**
 * Runs two name nodes and a data node on loopback. GET /0 or /1 on the control port makes that name
 * node the active one.
 *
 * <p>Arguments: the name service, the control port and the name nodes' ports. Settings are in
 * hdfs-site.xml on the class path.
 */
public class Launcher {
  public static void main(String[] arguments) throws Exception {
    var service = new MiniDFSNNTopology.NSConf(arguments[0]);
    for (int node = 0; node < 2; node++) {
      int port = Integer.parseInt(arguments[2 + node]);
      service.addNN(new MiniDFSNNTopology.NNConf("nn" + node).setIpcPort(port));
    }
    MiniDFSCluster cluster =
        new MiniDFSCluster.Builder(new HdfsConfiguration(), new File("dfs").getAbsoluteFile())
            .nnTopology(new MiniDFSNNTopology().addNameservice(service))
            .build();
    cluster.transitionToActive(0);
    cluster.waitActive();

    var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[1]));
    HttpServer control = HttpServer.create(address, 0);
    control.createContext(
        "/",
        exchange -> {
          int node = Integer.parseInt(exchange.getRequestURI().getPath().substring(1));
          cluster.transitionToStandby(1 - node);
          cluster.transitionToActive(node);
          // Or the new name node might not yet know where the latest blocks are.
          cluster.triggerHeartbeats();
          cluster.triggerBlockReports();
          exchange.sendResponseHeaders(204, -1);
          exchange.close();
        });
    control.start();
  }
}
