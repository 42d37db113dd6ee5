exports_files(["ptxas"])
