<?xml version="1.0" encoding="UTF-8"?>
<!-- Spark, for its module's build, test and example. They log through slf4j-simple. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.gradwire.build</groupId>
  <artifactId>spark</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-core_2.13</artifactId>
      <version>4.0.1</version>
      <exclusions>
        <exclusion>
          <groupId>org.apache.logging.log4j</groupId>
          <artifactId>log4j-slf4j2-impl</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
