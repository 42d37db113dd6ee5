"""Makes a Maven POM."""

load("//:version.bzl", "VERSION")

def pom(name, out):
    """Fills the package's pom.xml.in with the version, and with what all the POMs share."""
    project = Label(":project.xml")
    native.genrule(
        name = name,
        srcs = ["pom.xml.in", project],
        outs = [out],
        cmd = "sed -e 's/@VERSION@/%s/' -e '/<!-- project.xml -->/{r $(location %s)' -e 'd}' " %
              (VERSION, project) + "$(location pom.xml.in) >$@",
    )
