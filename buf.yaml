version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
breaking:
  use:
    - FILE
  except:
    # The last release had no go_package. Remove this once a release has one.
    - FILE_SAME_GO_PACKAGE
