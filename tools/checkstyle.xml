<?xml version="1.0"?>
<!-- Checkstyle finds its own copy of the DTD by the public name. -->
<!DOCTYPE module PUBLIC "-//Checkstyle//DTD Checkstyle Configuration 1.3//EN" "configuration_1_3.dtd">
<!-- What Google's Java style asks for that the formatter does not do, and one rule of our own. -->
<module name="Checker">
  <module name="LineLength">
    <property name="max" value="100"/>
    <property name="ignorePattern" value="^import "/>
  </module>
  <!-- The rule "reflection" is for the published jars, apart from the one package that may. -->
  <module name="SuppressionSingleFilter">
    <property name="id" value="reflection"/>
    <property name="files" value="^(?!.*/java/(spark/)?src/dev/gradwire/(?!internal/djl/))"/>
  </module>
  <!-- These are the released manual's programs, as it showed them. -->
  <module name="SuppressionSingleFilter">
    <property name="checks" value="AvoidStarImport|UnusedLocalVariable"/>
    <property name="files" value="tests/released/"/>
  </module>
  <module name="TreeWalker">
    <module name="AbbreviationAsWordInName"/>
    <module name="AvoidStarImport"/>
    <module name="CovariantEquals"/>
    <module name="EmptyCatchBlock"/>
    <module name="EmptyStatement"/>
    <module name="EqualsHashCode"/>
    <module name="FallThrough"/>
    <module name="FinalClass"/>
    <module name="LambdaParameterName"/>
    <module name="LocalVariableName"/>
    <module name="MemberName"/>
    <module name="MethodName"/>
    <module name="MissingJavadocType"/>
    <module name="MissingOverride"/>
    <module name="MissingSwitchDefault"/>
    <module name="ModifierOrder"/>
    <module name="MultipleVariableDeclarations"/>
    <module name="NeedBraces"/>
    <module name="NoFinalizer"/>
    <module name="OneTopLevelClass"/>
    <module name="OuterTypeFilename"/>
    <module name="OverloadMethodsDeclarationOrder"/>
    <module name="PackageName"/>
    <module name="ParameterName"/>
    <module name="RegexpSinglelineJava">
      <property name="id" value="reflection"/>
      <property name="format" value="java\.lang\.(reflect|invoke)|PrivateField|[sS]etAccessible|\.getDeclared|\.getMethods?\("/>
      <property name="ignoreComments" value="true"/>
      <property name="message" value="Reflection belongs in dev.gradwire.internal.djl."/>
    </module>
    <module name="SimplifyBooleanExpression"/>
    <module name="SimplifyBooleanReturn"/>
    <module name="StringLiteralEquality"/>
    <module name="SummaryJavadoc"/>
    <module name="TypeName"/>
    <module name="UnusedImports"/>
    <module name="UnusedLocalVariable"/>
    <module name="UpperEll"/>
  </module>
</module>
