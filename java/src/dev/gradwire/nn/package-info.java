/**
 * Faster blocks that have the names, constructors and parameters of DJL's own, so that a program
 * changes only an import.
 */
package dev.gradwire.nn;
