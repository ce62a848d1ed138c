import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.PartitionKey;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.RowDelta;
import org.apache.iceberg.Schema;
import org.apache.iceberg.SingleValueParser;
import org.apache.iceberg.Table;
import org.apache.iceberg.data.GenericAppenderFactory;
import org.apache.iceberg.data.GenericDataUtil;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.InternalRecordWrapper;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.encryption.EncryptedOutputFile;
import org.apache.iceberg.io.OutputFileFactory;
import org.apache.iceberg.shaded.com.fasterxml.jackson.databind.JsonNode;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.JsonUtil;

/** Commits rows and equality deletes with Iceberg's own writers. Spark SQL writes no such deletes. */
public class RowWriter {
  /**
   * Makes one commit. {@code inserts} and {@code deletes} are JSON arrays of rows. A deleted row
   * needs its {@code keys} and the sources of the spec's partition fields.
   */
  public void commit(Table table, int specId, String inserts, String deletes, List<String> keys)
      throws IOException {
    Schema schema = table.schema();
    PartitionSpec spec = table.specs().get(specId);
    int[] ids = keys.stream().mapToInt(key -> schema.findField(key).fieldId()).toArray();
    Schema keySchema = schema.select(keys);
    var writers = new GenericAppenderFactory(schema, spec, ids, keySchema, null);
    var format =
        FileFormat.fromString(table.properties().getOrDefault("write.format.default", "parquet"));
    RowDelta delta = table.newRowDelta();

    for (var group : byPartition(schema, spec, inserts).entrySet()) {
      PartitionKey partition = spec.isUnpartitioned() ? null : group.getKey();
      var writer = writers.newDataWriter(newFile(table), format, partition);
      try (writer) {
        group.getValue().forEach(row -> writer.write(record(schema.asStruct(), row)));
      }
      delta.addRows(writer.toDataFile());
    }
    for (var group : byPartition(schema, spec, deletes).entrySet()) {
      PartitionKey partition = spec.isUnpartitioned() ? null : group.getKey();
      var writer = writers.newEqDeleteWriter(newFile(table), format, partition);
      try (writer) {
        group.getValue().forEach(row -> writer.write(record(keySchema.asStruct(), row)));
      }
      delta.addDeletes(writer.toDeleteFile());
    }
    delta.commit();
  }

  private static Map<PartitionKey, List<JsonNode>> byPartition(
      Schema schema, PartitionSpec spec, String rows) throws IOException {
    Map<PartitionKey, List<JsonNode>> groups = new LinkedHashMap<>();
    for (JsonNode row : JsonUtil.mapper().readTree(rows)) {
      PartitionKey key = new PartitionKey(spec, schema);
      key.partition(new InternalRecordWrapper(schema.asStruct()).wrap(record(schema.asStruct(), row)));
      groups.computeIfAbsent(key, unused -> new ArrayList<>()).add(row);
    }
    return groups;
  }

  private static EncryptedOutputFile newFile(Table table) {
    String operation = UUID.randomUUID().toString();
    return OutputFileFactory.builderFor(table, 0, 0).operationId(operation).build().newOutputFile();
  }

  private static Record record(Types.StructType type, JsonNode json) {
    Record record = GenericRecord.create(type);
    for (Types.NestedField field : type.fields()) {
      record.setField(field.name(), value(field.type(), json.get(field.name())));
    }
    return record;
  }

  private static Object value(Type type, JsonNode json) {
    if (json == null || json.isNull()) {
      return null;
    }
    return type.isStructType()
        ? record(type.asStructType(), json)
        : GenericDataUtil.internalToGeneric(type, SingleValueParser.fromJson(type, json));
  }
}
