/**
 * The way into the native core: its loader, its methods, the handles that own its objects, and the
 * forms in which arrays and settings cross. It uses no other internal package.
 */
package dev.gradwire.internal.jni;
