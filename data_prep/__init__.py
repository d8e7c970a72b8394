"""Files and hub sets to labelled splits, label trees and seeded samples of shots."""
