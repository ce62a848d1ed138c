import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;

/**
 * Asks the PostgreSQL driver what the database holds. Each line that it prints is a question's
 * name, a tab, and a row of the answer; test_pg_catalog.py judges them.
 *
 * <p>Arguments: the URL and the password.
 */
public class JdbcMetadata {
  /** The driver prepares on the server, and asks for binary values, from the fifth time on. */
  static final int REPEATS = 6;

  public static void main(String[] arguments) throws SQLException {
    try (Connection connection = DriverManager.getConnection(arguments[0], "me", arguments[1])) {
      DatabaseMetaData meta = connection.getMetaData();
      String database = connection.getCatalog();
      repeat("catalogs", () -> rows(meta.getCatalogs(), "TABLE_CAT"));
      repeat("schemas", () -> rows(meta.getSchemas(), "TABLE_SCHEM"));
      repeat("table types", () -> rows(meta.getTableTypes(), "TABLE_TYPE"));
      repeat("types", () -> rows(meta.getTypeInfo(), "TYPE_NAME DATA_TYPE"));
      ask("keywords", () -> List.of("" + meta.getSQLKeywords().matches("[a-z_,]+")));
      ask("isolation", () -> List.of("" + meta.getDefaultTransactionIsolation()));

      String view = "CREATE TEMPORARY VIEW db.mine AS SELECT note FROM db.orders";
      connection.createStatement().execute(view);
      String table = "TABLE_SCHEM TABLE_NAME TABLE_TYPE REMARKS";
      String[] onlyViews = {"VIEW"};
      ask("tables", () -> rows(meta.getTables(null, null, "%", null), table));
      repeat("views", () -> rows(meta.getTables(database, "db", null, onlyViews), table));
      ask("pattern", () -> rows(meta.getTables(null, "s%", "pg\\_u_ers", null), table));

      String column =
          "ORDINAL_POSITION COLUMN_NAME TYPE_NAME COLUMN_SIZE DECIMAL_DIGITS IS_NULLABLE REMARKS";
      String place = "TABLE_SCHEM TABLE_NAME COLUMN_NAME";
      repeat("columns", () -> rows(meta.getColumns(database, "db", "orders", "%"), column));
      ask("typed", () -> rows(meta.getColumns(null, "db", "typed", null), "TYPE_NAME"));
      ask("odd", () -> rows(meta.getColumns(null, "Mixed", "Odd name's", null), place));
      ask("ids", () -> rows(meta.getColumns(null, null, null, "id"), place));

      repeat("primary keys", () -> count(meta.getPrimaryKeys(null, "db", "orders")));
      repeat("imported keys", () -> count(meta.getImportedKeys(null, "db", "orders")));
      ask("exported keys", () -> count(meta.getExportedKeys(null, "db", "orders")));
      repeat("indexes", () -> count(meta.getIndexInfo(null, "db", "orders", false, true)));
      ask("row identifier", () -> count(meta.getBestRowIdentifier(null, "db", "orders", 0, true)));
      ask("functions", () -> count(meta.getFunctions(null, "db", "%")));
      ask("procedures", () -> count(meta.getProcedures(null, "db", "%")));
      ask("user types", () -> count(meta.getUDTs(null, "db", "%", null)));

      ask("result", () -> typeNames(connection, "SELECT * FROM db.typed"));
      ask("schema", () -> visit(connection, "sales", "Mixed", "db"));
    }
  }

  static void repeat(String name, Callable<List<String>> question) {
    ask(name, REPEATS, question);
  }

  static void ask(String name, Callable<List<String>> question) {
    ask(name, 1, question);
  }

  /** Prints each different answer that `question` gets, so one unless the driver's mode matters. */
  static void ask(String name, int times, Callable<List<String>> question) {
    Set<List<String>> answers = new LinkedHashSet<>();
    try {
      for (int round = 0; round < times; round++) {
        answers.add(question.call());
      }
    } catch (Exception failure) {
      answers.add(List.of(failure.toString().replace('\n', ' ')));
    }
    answers.forEach(rows -> rows.forEach(row -> System.out.println(name + "\t" + row)));
  }

  static List<String> rows(ResultSet result, String labels) throws SQLException {
    List<String> rows = new ArrayList<>();
    while (result.next()) {
      List<String> cells = new ArrayList<>();
      for (String label : labels.split(" ")) {
        cells.add(result.getString(label));
      }
      rows.add(String.join("|", cells));
    }
    return rows;
  }

  static List<String> count(ResultSet result) throws SQLException {
    int rows = 0;
    while (result.next()) {
      rows++;
    }
    return List.of(rows + " rows");
  }

  static List<String> typeNames(Connection connection, String sql) throws SQLException {
    ResultSetMetaData columns = connection.createStatement().executeQuery(sql).getMetaData();
    List<String> names = new ArrayList<>();
    for (int i = 1; i <= columns.getColumnCount(); i++) {
      names.add(columns.getColumnTypeName(i));
    }
    return names;
  }

  static List<String> visit(Connection connection, String... schemas) throws SQLException {
    List<String> seen = new ArrayList<>();
    for (String schema : schemas) {
      connection.setSchema(schema);
      seen.add(connection.getSchema());
    }
    return seen;
  }
}
