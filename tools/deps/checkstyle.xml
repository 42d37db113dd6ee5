<?xml version="1.0" encoding="UTF-8"?>
<!-- Checkstyle and what it needs. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.gradwire.build</groupId>
  <artifactId>checkstyle</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>com.puppycrawl.tools</groupId>
      <artifactId>checkstyle</artifactId>
      <version>10.21.4</version>
    </dependency>
  </dependencies>
</project>
