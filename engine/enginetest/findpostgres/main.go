// Findpostgres prints the folder of the PostgreSQL that tests would use, so
// that the set-up script need not repeat the search.
package main

import (
	"fmt"
	"os"

	"penstock/engine/enginetest"
)

func main() {
	bin, err := enginetest.FindPostgres()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(bin)
}
