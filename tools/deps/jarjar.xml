<?xml version="1.0" encoding="UTF-8"?>
<!-- Jar Jar, which moves Protobuf into a package of our own. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.gradwire.build</groupId>
  <artifactId>jarjar</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>com.eed3si9n.jarjar</groupId>
      <artifactId>jarjar</artifactId>
      <version>1.14.1</version>
    </dependency>
  </dependencies>
</project>
