from motewatch.cli import main

raise SystemExit(main())
