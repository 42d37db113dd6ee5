exports_files(["etcd"])
