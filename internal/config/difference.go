package config

// Difference tells whether two entries differ in a key.
type Difference struct {
	Key     string
	Differs bool
}

// Differing names the keys that do.
func Differing(differences ...Difference) (keys []string) {
	for _, d := range differences {
		if d.Differs {
			keys = append(keys, d.Key)
		}
	}
	return keys
}
