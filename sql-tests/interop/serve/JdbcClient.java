import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.Date;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Time;
import java.sql.Timestamp;
import java.sql.Types;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;

/**
 * Uses the server through the PostgreSQL driver. Each line that it prints is a scenario's name, a
 * tab, and something that the scenario saw; test_postgres.py judges them.
 *
 * <p>Arguments: the URL, the password, and a query that never ends.
 */
public class JdbcClient {
  interface Scenario {
    void run(Connection connection) throws Exception;
  }

  /** The driver prepares on the server, and asks for binary values, from the fifth time on. */
  static final int REPEATS = 8;

  static String[] arguments;
  static String scenario;

  public static void main(String[] given) {
    arguments = given;
    play("select", JdbcClient::select);
    play("optimize", JdbcClient::optimize);
    play("prepared", JdbcClient::prepared);
    play("parameters", JdbcClient::parameters);
    play("clock", JdbcClient::clock);
    play("decimal", JdbcClient::decimal);
    play("types", JdbcClient::types);
    play("zeppelin", JdbcClient::zeppelin);
    play("limited", connection -> optimizeAll(connection, "limited"));
    play("flawed", connection -> optimizeAll(connection, "flawed"));
    play("cursor", JdbcClient::cursor);
    play("writes", JdbcClient::writes);
    play("errors", JdbcClient::errors);
    play("aborted", JdbcClient::aborted);
    play("batch", JdbcClient::batch);
    play("schema", "&currentSchema=db", JdbcClient::schema);
    play("cancel", JdbcClient::cancel);
    play("pool", JdbcClient::pool);
  }

  static void play(String name, Scenario steps) {
    play(name, "", steps);
  }

  static void play(String name, String urlSettings, Scenario steps) {
    scenario = name;
    String url = arguments[0] + urlSettings;
    try (Connection connection = DriverManager.getConnection(url, "me", arguments[1])) {
      steps.run(connection);
    } catch (Exception failure) {
      say(failure);
    }
  }

  static void say(Object seen) {
    System.out.println(scenario + "\t" + String.valueOf(seen).replace('\n', ' '));
  }

  static List<String> rows(ResultSet result) throws SQLException {
    List<String> rows = new ArrayList<>();
    while (result.next()) {
      List<String> cells = new ArrayList<>();
      for (int i = 1; i <= result.getMetaData().getColumnCount(); i++) {
        cells.add(cell(result, i));
      }
      rows.add(String.join("|", cells));
    }
    return rows;
  }

  static String cell(ResultSet result, int i) throws SQLException {
    Object value =
        switch (result.getMetaData().getColumnTypeName(i)) {
          case "date" -> result.getObject(i, LocalDate.class);
          case "time" -> result.getObject(i, LocalTime.class);
          case "timestamp" -> result.getObject(i, LocalDateTime.class);
          case "timestamptz" -> result.getObject(i, OffsetDateTime.class);
          default -> result.getObject(i);
        };
    return value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : String.valueOf(value);
  }

  static void query(Connection connection, String sql) throws SQLException {
    say(rows(connection.createStatement().executeQuery(sql)));
  }

  static void select(Connection connection) throws SQLException {
    query(connection, "SELECT id, part FROM db.jdbc ORDER BY id");
  }

  static void optimize(Connection connection) throws SQLException {
    ResultSet result = connection.createStatement().executeQuery("OPTIMIZE db.jdbc ZORDER BY id");
    result.next();
    say(result.getInt("rewritten_data_files_count"));
    say(result.getLong("snapshot_id"));
  }

  static void prepared(Connection connection) throws SQLException {
    PreparedStatement insert = connection.prepareStatement("INSERT INTO db.grown VALUES (?, ?)");
    PreparedStatement select =
        connection.prepareStatement("SELECT count(*), max(part) FROM db.grown WHERE id <= ?");
    for (int id = 1; id <= REPEATS; id++) {
      insert.setLong(1, id);
      insert.setString(2, "it's " + id);
      select.setInt(1, id);
      say(insert.executeUpdate() + " " + rows(select.executeQuery()));
    }
  }

  static void parameters(Connection connection) throws SQLException {
    PreparedStatement select =
        connection.prepareStatement(
            "SELECT id FROM db.typed WHERE b = ? AND i = ? AND f = ? AND d = ? AND n = ?"
                + " AND day = ? AND t = ? AND ts = ? AND tz = ? AND s = ? AND bin = ?"
                + " AND ? IS NULL");
    for (int round = 0; round < REPEATS; round++) {
      select.setBoolean(1, true);
      select.setInt(2, -7);
      select.setFloat(3, 1.5f);
      select.setDouble(4, 0.1);
      select.setBigDecimal(5, new BigDecimal("-12345.60"));
      select.setObject(6, LocalDate.parse("2024-02-29"));
      select.setObject(7, LocalTime.parse("10:30:00.000001"));
      select.setObject(8, LocalDateTime.parse("1969-12-31T23:59:59.999999"));
      select.setObject(9, OffsetDateTime.parse("2024-02-29T14:00:00+02:00"));
      select.setString(10, "it's \\ \u00e9");
      select.setBytes(11, new byte[] {0, -1});
      select.setNull(12, Types.VARCHAR);
      say(rows(select.executeQuery()));
    }
  }

  /** The driver sends these as text of no type, with the offset of the JVM's zone at its end. */
  static void clock(Connection connection) throws SQLException {
    PreparedStatement insert =
        connection.prepareStatement("INSERT INTO db.clock VALUES (?, ?, ?, ?)");
    PreparedStatement select =
        connection.prepareStatement(
            "SELECT count(*) FROM db.clock WHERE ts = ? AND tz = ? AND day = ? AND t = ?");
    for (int month = 1; month <= REPEATS; month++) {
      LocalDateTime ten = LocalDateTime.of(2024, month, 1, 10, 0);
      for (PreparedStatement each : List.of(insert, select)) {
        each.setTimestamp(1, Timestamp.valueOf(ten));
        each.setTimestamp(2, Timestamp.valueOf(ten));
        each.setDate(3, Date.valueOf(ten.toLocalDate()));
        each.setTime(4, Time.valueOf(ten.toLocalTime()));
      }
      say(insert.executeUpdate() + " " + rows(select.executeQuery()));
    }
    PreparedStatement delete =
        connection.prepareStatement("DELETE FROM db.clock WHERE ts BETWEEN ? AND ?");
    delete.setTimestamp(1, Timestamp.valueOf("2024-08-01 09:30:00"));
    delete.setTimestamp(2, Timestamp.valueOf("2024-08-01 10:30:00"));
    say(delete.executeUpdate());
    query(connection, "SELECT count(*) FROM db.clock WHERE tz = '2024-01-01 10:00:00'");
  }

  static void decimal(Connection connection) throws SQLException {
    PreparedStatement select = connection.prepareStatement("SELECT ? AS n");
    select.setBigDecimal(1, new BigDecimal("1.2345678901234567891E-7"));
    say(rows(select.executeQuery()));
  }

  static void types(Connection connection) throws SQLException {
    PreparedStatement select = connection.prepareStatement("SELECT * FROM db.typed ORDER BY id");
    for (int round = 0; round < REPEATS; round++) {
      say(rows(select.executeQuery()));
    }
  }

  /** Zeppelin gives every statement a fetch size and a limit, and then asks what came of it. */
  static void zeppelin(Connection connection) throws SQLException {
    String[] paragraph = {
      "USE db",
      "CREATE TABLE noted AS SELECT value AS id FROM range(2500)",
      "INSERT INTO noted VALUES (2500), (2501)",
      "SELECT id FROM noted ORDER BY id",
      "OPTIMIZE noted SORT BY id",
      "SELECT count(*) AS n FROM noted",
    };
    for (String sql : paragraph) {
      try (Statement statement = connection.createStatement()) {
        statement.setFetchSize(1000);
        statement.setMaxRows(1000);
        if (statement.execute(sql)) {
          ResultSet result = statement.getResultSet();
          List<String> rows = rows(result);
          String last = rows.get(rows.size() - 1).split("\\|")[0];
          say(rows.size() + " rows to " + result.getMetaData().getColumnLabel(1) + " " + last);
        } else {
          say(statement.getUpdateCount() + " updated");
        }
      }
    }
  }

  static void optimizeAll(Connection connection, String namespace) throws SQLException {
    Statement statement = connection.createStatement();
    statement.setMaxRows(1);
    ResultSet result = statement.executeQuery("OPTIMIZE ALL TABLES IN " + namespace);
    List<String> tables = new ArrayList<>();
    while (result.next()) {
      tables.add(result.getString("table_name") + "|" + result.getString("status"));
    }
    say(tables);
  }

  /** Only in a transaction does the driver fetch a result piece by piece. */
  static void cursor(Connection connection) throws SQLException {
    connection.setAutoCommit(false);
    Statement statement = connection.createStatement();
    statement.setFetchSize(700);
    ResultSet result = statement.executeQuery("SELECT value FROM range(1000000000000000)");
    long sum = 0;
    for (int row = 0; row < 20000 && result.next(); row++) {
      sum += result.getLong(1);
    }
    say(sum);
    result.close();
    connection.commit();
    say(rows(statement.executeQuery("SELECT value FROM range(1400)")).size());
    connection.commit();
  }

  static void writes(Connection connection) throws SQLException {
    PreparedStatement create = connection.prepareStatement("CREATE TABLE db.made (id BIGINT)");
    say(create.getMetaData());
    say(create.executeUpdate());
    PreparedStatement insert = connection.prepareStatement("INSERT INTO db.made VALUES (?)");
    for (int id = 0; id < 3; id++) {
      insert.setLong(1, id);
      insert.addBatch();
    }
    say(java.util.Arrays.toString(insert.executeBatch()));
    say(connection.createStatement().executeUpdate("DELETE FROM db.made WHERE id > 0"));
  }

  static void errors(Connection connection) throws SQLException {
    for (String sql : List.of("SELEC 1", "SELECT * FROM db.missing", "SELECT 1 / 0")) {
      try {
        query(connection, sql);
      } catch (SQLException failure) {
        query(connection, "SELECT 'usable'");
      }
    }
  }

  /** Says the SQLSTATE that `steps` fail with. */
  static void attempt(Connection connection, Scenario steps) {
    try {
      steps.run(connection);
      say("ok");
    } catch (Exception failure) {
      say(failure instanceof SQLException refusal ? refusal.getSQLState() : failure);
    }
  }

  static void aborted(Connection connection) throws SQLException {
    connection.setAutoCommit(false);
    Statement statement = connection.createStatement();
    try {
      statement.execute("SELECT * FROM db.missing");
    } catch (SQLException failure) {
      attempt(connection, same -> statement.execute("DELETE FROM db.kept"));
    }
    attempt(connection, Connection::rollback);
    statement.execute("INSERT INTO db.kept VALUES (2)");
    attempt(connection, Connection::rollback);
    query(connection, "SELECT id FROM db.kept ORDER BY id");
  }

  static void batch(Connection connection) throws SQLException {
    PreparedStatement insert = connection.prepareStatement("INSERT INTO db.batch VALUES (6 / ?)");
    for (long divisor : new long[] {6, 3, 0, 2}) {
      insert.setLong(1, divisor);
      insert.addBatch();
    }
    insert.executeBatch();
  }

  static void schema(Connection connection) throws SQLException {
    query(connection, "SELECT count(*) FROM jdbc");
  }

  static void cancel(Connection connection) throws SQLException {
    Statement statement = connection.createStatement();
    statement.setQueryTimeout(1);
    try {
      statement.executeQuery(arguments[2]);
    } catch (SQLException failure) {
      say(failure.getSQLState());
    }
    query(connection, "SELECT 'usable'");
  }

  /** What a connection pool asks before it lends a connection. */
  static void pool(Connection connection) throws SQLException {
    say(connection.isValid(10));
    say(connection.getTransactionIsolation() == Connection.TRANSACTION_READ_COMMITTED);
    say(rows(connection.createStatement().executeQuery("show databases")).contains("db"));
  }
}
