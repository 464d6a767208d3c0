<?xml version="1.0" encoding="UTF-8"?>
<!-- scripts/build-plugin builds the native library, and then runs Maven here with one Spark line's profile. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>unskew</groupId>
  <artifactId>unskew-spark</artifactId>
  <version>0.1.0</version>
  <description>Names the hot keys of a Spark job, and cures the skew that adaptive execution leaves</description>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- The build's output goes into Cargo's target folder, with one subfolder for each Spark line. -->
    <unskew.output>${project.basedir}/../target/plugin</unskew.output>
    <spark.line>4.3</spark.line>
    <spark.version>4.3.0</spark.version>
    <scala.line>2.13</scala.line>
    <scala.version>2.13.18</scala.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_${scala.line}</artifactId>
      <version>${spark.version}</version>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>org.scalatest</groupId>
      <artifactId>scalatest_${scala.line}</artifactId>
      <version>3.2.19</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <directory>${unskew.output}/${spark.line}</directory>
    <finalName>unskew-spark-${spark.line}</finalName>
    <sourceDirectory>src/main/scala</sourceDirectory>
    <testSourceDirectory>src/test/scala</testSourceDirectory>
    <resources>
      <resource>
        <directory>src/main/resources</directory>
        <filtering>true</filtering>
      </resource>
      <resource>
        <directory>${unskew.output}/native</directory>
        <targetPath>unskew/native</targetPath>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <groupId>net.alchim31.maven</groupId>
        <artifactId>scala-maven-plugin</artifactId>
        <version>4.9.2</version>
        <executions>
          <execution>
            <goals>
              <goal>compile</goal>
            </goals>
          </execution>
        </executions>
        <configuration>
          <recompileMode>all</recompileMode>
          <scalaVersion>${scala.version}</scalaVersion>
          <args>
            <arg>-feature</arg>
            <arg>-unchecked</arg>
            <arg>-Ywarn-unused:imports,privates,locals</arg>
            <arg>-Xfatal-warnings</arg>
          </args>
        </configuration>
      </plugin>
      <!-- To run the Scala tests, run scripts/build-plugin and then `mvn scala:testCompile scalatest:test`. -->
      <plugin>
        <groupId>org.scalatest</groupId>
        <artifactId>scalatest-maven-plugin</artifactId>
        <version>2.2.0</version>
        <configuration>
          <stdout>WD</stdout>
          <!-- Spark needs these JDK modules opened, which its launcher would otherwise do. -->
          <argLine>
            -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx1g --add-opens=java.base/java.lang=ALL-UNNAMED
            --add-opens=java.base/java.lang.invoke=ALL-UNNAMED --add-opens=java.base/java.net=ALL-UNNAMED
            --add-opens=java.base/java.nio=ALL-UNNAMED --add-opens=java.base/java.util=ALL-UNNAMED
            --add-opens=java.base/sun.nio.ch=ALL-UNNAMED --add-opens=java.base/sun.util.calendar=ALL-UNNAMED
          </argLine>
          <environmentVariables>
            <SPARK_LOCAL_IP>127.0.0.1</SPARK_LOCAL_IP>
          </environmentVariables>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
      <!-- `mvn spotless:check` checks the Scala's formatting, and `mvn spotless:apply` formats it. -->
      <plugin>
        <groupId>com.diffplug.spotless</groupId>
        <artifactId>spotless-maven-plugin</artifactId>
        <version>3.5.0</version>
        <configuration>
          <scala>
            <scalafmt>
              <version>3.9.7</version>
              <file>${project.basedir}/.scalafmt.conf</file>
            </scalafmt>
          </scala>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>spark-4.3</id>
    </profile>
    <profile>
      <id>spark-4.1</id>
      <properties>
        <spark.line>4.1</spark.line>
        <spark.version>4.1.4</spark.version>
      </properties>
    </profile>
    <profile>
      <id>spark-3.5</id>
      <properties>
        <spark.line>3.5</spark.line>
        <spark.version>3.5.10</spark.version>
        <scala.line>2.12</scala.line>
        <scala.version>2.12.18</scala.version>
      </properties>
    </profile>
  </profiles>
</project>
