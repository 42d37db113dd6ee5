<?xml version="1.0" encoding="UTF-8"?>
<!-- A DJL project that uses the installed jars. run.sh builds and runs it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId>
  <artifactId>consumer</artifactId>
  <version>1</version>

  <properties>
    <maven.compiler.release>11</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>dev.gradwire</groupId>
      <artifactId>gradwire</artifactId>
      <version>${gradwire.version}</version>
    </dependency>
    <dependency>
      <groupId>dev.gradwire</groupId>
      <artifactId>gradwire</artifactId>
      <version>${gradwire.version}</version>
      <classifier>linux-x86_64</classifier>
      <scope>runtime</scope>
    </dependency>

    <!-- LibTorch, as in any DJL project that downloads nothing at run time. -->
    <dependency>
      <groupId>ai.djl.pytorch</groupId>
      <artifactId>pytorch-native-cpu</artifactId>
      <version>2.7.1</version>
      <classifier>linux-x86_64</classifier>
      <scope>runtime</scope>
    </dependency>
    <dependency>
      <groupId>ai.djl.pytorch</groupId>
      <artifactId>pytorch-jni</artifactId>
      <version>2.7.1-0.36.0</version>
      <scope>runtime</scope>
    </dependency>
  </dependencies>
</project>
