<?xml version="1.0" encoding="UTF-8"?>
<!-- What the mini-cluster needs beyond PySpark's jars. Nothing is built from this file. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>icefold</groupId>
  <artifactId>hdfs-server</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <configuration>
          <outputDirectory>${to}</outputDirectory>
          <artifactItems>
            <!-- The version of PySpark's own Hadoop client. -->
            <artifactItem>
              <groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-minicluster</artifactId>
              <version>3.4.2</version>
            </artifactItem>
            <artifactItem>
              <groupId>junit</groupId><artifactId>junit</artifactId>
              <version>4.13.2</version>
            </artifactItem>
          </artifactItems>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
