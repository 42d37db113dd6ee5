/** Trains a DJL model on Spark's executors. Start at {@link dev.gradwire.spark.SparkTraining}. */
package dev.gradwire.spark;
