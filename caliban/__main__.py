from caliban.cli.main import main

raise SystemExit(main())
