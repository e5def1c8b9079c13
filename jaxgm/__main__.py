from jaxgm._cli import main

raise SystemExit(main())
