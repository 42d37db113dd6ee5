<?xml version="1.0" encoding="UTF-8"?>
<!-- google-java-format, apart from Checkstyle because they need different Guavas. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.gradwire.build</groupId>
  <artifactId>java-format</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>com.google.googlejavaformat</groupId>
      <artifactId>google-java-format</artifactId>
      <version>1.28.0</version>
    </dependency>
  </dependencies>
</project>
